"""The `auth` section of gateway.yaml: the trusted issuer, and the mapping of its token claims."""

from collections.abc import Collection
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, SecretStr, ValidationInfo, field_validator, model_validator
from yarl import URL

from gateway.auth.scopes import Scopes
from gateway.common.model import CaseInsensitive, Model, OneOrMany, SingleValue, Text, validate_not_empty
from gateway.common.urls import BaseUrl, HostName, WebUrl, is_secure

_HYDRA_INTROSPECTION_PATH = "/admin/oauth2/introspect"
_PLAIN_HTTP_MESSAGE = (
    "plain HTTP to {} would expose tokens. Use https://, or list that host in auth.plain_http_hosts if you "
    "trust the network between the gateway and it."
)


class IssuerEndpoint(Model):
    url: WebUrl
    """HTTPS, unless its host is loopback or in `auth.plain_http_hosts`."""
    client_id: Text | None = None
    client_secret: SecretStr | None = None
    auth_method: Annotated[Literal["client_secret_basic", "client_secret_post"], CaseInsensitive] = (
        "client_secret_basic"
    )

    @model_validator(mode="after")
    def _require_complete_credentials(self) -> Self:
        if (self.client_id is None) != (self.client_secret is None):
            raise ValueError("give both client_id and client_secret, or neither.")
        return self


class ClaimNames(Model):
    """The dotted path of each claim. If several paths are given, the first that is present is used."""

    client_id: Annotated[OneOrMany[Text], AfterValidator(validate_not_empty)] = (
        "client_id",
        "azp",
        "cid",
        "appid",
    )
    subject: OneOrMany[Text] = ("sub",)
    scopes: OneOrMany[Text] = ("scope", "scp")
    workspace: OneOrMany[Text] = ()
    """Only the issuer may be able to set this claim."""


class ClaimTest(Model):
    """A test of one claim. Give exactly one of the conditions."""

    claim: Text
    equals: Text | None = None
    starts_with: Text | None = None
    ends_with: Text | None = None
    present: bool | None = None

    @model_validator(mode="after")
    def _require_one_condition(self) -> Self:
        if [self.equals, self.starts_with, self.ends_with, self.present].count(None) != 3:
            raise ValueError("give exactly one of equals, starts_with, ends_with and present.")
        return self


class Introspection(IssuerEndpoint):
    all_tokens: bool | None = None
    """Also introspect JWTs, so that revoking one takes effect, or because they have no `iss`.
    Default: true if `url` ends in /admin/oauth2/introspect, as Ory Hydra's does."""
    cache_seconds: float = Field(30, ge=0, le=300)
    """The cache TTL, and so the longest time for which a revoked token is still accepted."""

    @property
    def readiness_url(self) -> str | None:
        """Hydra's readiness endpoint, or None if `url` is not Hydra's introspection endpoint."""
        admin_url = self.url.removesuffix(_HYDRA_INTROSPECTION_PATH)
        return None if admin_url == self.url else f"{admin_url}/health/ready"

    @property
    def includes_jwts(self) -> bool:
        """Whether JWTs are introspected. The default is true only for Hydra, as some issuers reject them."""
        return self.url.endswith(_HYDRA_INTROSPECTION_PATH) if self.all_tokens is None else self.all_tokens


class Registrations(Model):
    type: Annotated[Literal["hydra"], CaseInsensitive]
    url: BaseUrl
    """The admin API's base URL."""
    open: bool = False
    """Serve anonymous client registration (RFC 7591) at `public_url` + /register."""


def require_secure_url(url: str, plain_http_hosts: Collection[str]) -> None:
    if not is_secure(URL(url), plain_http_hosts):
        raise ValueError(_PLAIN_HTTP_MESSAGE.format(URL(url).host))


class Auth(Model):
    plain_http_hosts: OneOrMany[HostName] = ()  # Declared first, because the URL validator reads it.
    """The issuer's hosts that may be reached without TLS, such as a service in the same cluster."""
    issuer: BaseUrl
    """The signing keys are fetched from the `jwks_uri` of its discovery document."""
    audiences: OneOrMany[SingleValue] = ()
    """Default: `public_url` alone."""
    accept_empty_audience: bool = False
    """For an issuer that serves only this API. A token with only other audiences is always refused."""
    claims: ClaimNames = Field(default_factory=ClaimNames)
    scopes: Scopes = Field(default_factory=Scopes)
    machine: ClaimTest | None = None
    """Identifies a token that no user consented to. Default: the subject equals the client id."""
    access_token: ClaimTest | None = None
    """Identifies an access token, in place of the checks of `nonce`, `at_hash`, `c_hash` and `aud` that
    detect ID and refresh tokens. Set it if real access tokens fail them, or if the issuer gives refresh
    tokens an audience and marks them with none of `token_use`, `token_type` and `typ`."""
    introspection: Introspection | None = None
    """RFC 7662, for opaque tokens."""
    registrations: Registrations | None = None
    """Where to read a client's redirect URIs, for `redirect_uris` entries in the policy."""
    key_refresh_seconds: float = Field(30, ge=1, le=3600)
    """The JWKS refresh interval, and so the longest time for which a removed key is still accepted."""

    @field_validator("issuer", "introspection", "registrations")
    @classmethod
    def _require_secure_urls(
        cls, value: str | Introspection | Registrations | None, info: ValidationInfo
    ) -> object:
        if value:
            require_secure_url(
                value if isinstance(value, str) else value.url, info.data.get("plain_http_hosts", ())
            )
        return value

"""The model of gateway.yaml: the listeners, the issuer and the upstream API."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, PrivateAttr, model_validator
from yarl import URL

from gateway.auth.config import Auth, require_secure_url
from gateway.common.files import resolve_config_path
from gateway.common.model import Model, NullAsEmpty, OneOrMany, Text, validate_not_empty
from gateway.common.source_address import TrustedProxies, parse_networks
from gateway.common.urls import Address, ListenAddress, Origin, SecureBaseUrl
from gateway.config.admin import Admin
from gateway.config.applications import Applications
from gateway.config.rest_guard import Rest
from gateway.state.config import Webhook
from gateway.state.location import StateLocation
from gateway.upstream.config import ApiLimits, StaticCredential, TokenExchange, Upstream


class Limits(ApiLimits):
    request_bytes: int = Field(1 << 20, ge=1024)
    body_seconds: float = Field(10, gt=0, le=600)
    """The timeout for receiving a request body."""


def _discard_blank_keys(section: object) -> object:
    if not isinstance(section, dict):
        return section
    return {key: value for key, value in section.items() if value is not None} or None


class Config(Model):
    _path: Path = PrivateAttr(Path("gateway.yaml"))

    tools: Annotated[OneOrMany[Text], AfterValidator(validate_not_empty)] = ("tools.yaml",)
    """The catalog files. As with `policy`, `samples` and `state`, a path is relative to this file."""
    policy: Text = "policy.yaml"
    connectors: Text | None = None
    """The list of known products. Default: the one that ships with this release."""
    samples: Text = "../sample_data"
    state: Annotated[StateLocation, PlainValidator(StateLocation.parse, json_schema_input_type=Text)] = Field(
        "../state/gateway.sqlite3", validate_default=True
    )
    """A SQLite file, or a redis:// URL that several replicas share."""
    listen: ListenAddress = Address("127.0.0.1", 8080)
    trusted_proxies: TrustedProxies = Field(default_factory=lambda: parse_networks("loopback"))
    """The proxies whose X-Forwarded-For gives a request's source address. Default: loopback."""
    public_url: SecureBaseUrl
    """The URL that clients use: the RFC 9728 resource. It is never derived from request headers."""
    auth: Auth
    upstream: Upstream
    allowed_origins: Annotated[OneOrMany[Origin], NullAsEmpty] = ()
    """Origins of browser clients. Those of `public_url`, claude.ai and chatgpt.com are always allowed."""
    instructions: str | None = None
    """A description of the API for models. It precedes the gateway's instructions on sample mode."""
    rest: Rest = Field(default_factory=Rest)
    limits: Limits = Field(default_factory=Limits)
    applications: Applications = Field(default_factory=Applications)
    admin: Annotated[Admin | None, BeforeValidator(_discard_blank_keys)] = None
    """The listener for metrics and the console. It is off if none of its keys has a value."""
    webhook: Webhook | None = None
    workers: int = Field(1, ge=1, le=64)
    drain_seconds: float = Field(1, ge=0, le=120)
    """How long to keep serving after SIGTERM, with readiness failing, before closing the port."""

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        credential = self.upstream.credential
        # With only one of the two set, one workspace's secret would serve callers from another.
        if isinstance(credential, StaticCredential) and bool(credential.workspace) != bool(
            self.auth.claims.workspace
        ):
            raise ValueError(
                "with a static credential, set both upstream.credential.workspace (the one workspace that "
                "the secret can access) and auth.claims.workspace, or neither if tokens name no workspace."
            )
        if isinstance(credential, TokenExchange):
            require_secure_url(credential.url, self.auth.plain_http_hosts)
        if self.limits.api_calls_in_flight < self.workers:
            raise ValueError("limits.api_calls_in_flight is below workers. Allow at least one call each.")
        return self

    def set_path(self, path: Path) -> Self:
        """Record the file that this config was loaded from, and return `self`."""
        self._path = path
        return self

    @property
    def path(self) -> Path:
        return self._path

    @property
    def policy_path(self) -> Path:
        return resolve_config_path(self.path, self.policy)

    @property
    def state_location(self) -> StateLocation:
        return self.state.resolve(self.path)

    @property
    def resource(self) -> str:
        """`public_url` in the canonical form that clients compare."""
        return str(URL(self.public_url)).rstrip("/")

    @property
    def audiences(self) -> tuple[str, ...]:
        return self.auth.audiences or (self.resource,)

    @property
    def audience_warning(self) -> str | None:
        """A warning if `audiences` lacks `resource`, the audience that clients request from the issuer."""
        if self.resource in {audience.removesuffix("/") for audience in self.audiences}:
            return None
        return f"auth.audiences lacks {self.resource}, so a token for public_url gets 401."

"""The `admin` section of gateway.yaml: the listener for metrics, the console and the admin API."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, SecretStr, model_validator

from gateway.common.model import (
    CaseInsensitive,
    Model,
    NullAsEmpty,
    OneOrMany,
    Scope,
    Text,
    validate_not_empty,
)
from gateway.common.urls import Address, BaseUrl, ListenAddress, SecureBaseUrl

# These claims have the same values in every ID token for the console.
_CONSTANT_CLAIMS = {"iss", "aud", "azp"}


def _require_token_length(min_length: int) -> AfterValidator:
    def validate_length(value: SecretStr) -> SecretStr:
        if len(value.get_secret_value()) < min_length:
            raise ValueError(
                f"use at least {min_length} characters. `openssl rand -hex 24` makes a good token."
            )
        return value

    return AfterValidator(validate_length)


def _validate_token_name(name: str) -> str:
    if not re.fullmatch(r"[\w.@-]{1,64}", name):
        raise ValueError("write up to 64 letters, digits, dots, dashes and underscores.")
    return name


def _validate_claims(claims: dict[str, tuple[str, ...]]) -> dict[str, tuple[str, ...]]:
    if claims.keys() <= _CONSTANT_CLAIMS | {"email_verified"}:
        raise ValueError(
            "anyone with an account at the provider could approve connectors. "
            "Name a claim that only approvers have, such as groups: gateway-approvers."
        )
    return claims


class Oidc(Model):
    """An OpenID Connect provider. Register `admin.url` followed by /callback as the redirect URI."""

    issuer: SecureBaseUrl
    client_id: Text
    client_secret: Annotated[SecretStr, Field(min_length=1)]
    auth_method: Annotated[Literal["client_secret_basic", "client_secret_post"], CaseInsensitive] = (
        "client_secret_basic"
    )
    scopes: OneOrMany[Scope] = ("openid", "email")
    """Add the scope that releases the claims below, if the provider has one."""
    claims: Annotated[
        dict[str, Annotated[OneOrMany[Text], AfterValidator(validate_not_empty)]],
        AfterValidator(_validate_claims),
    ]
    """The claims required to sign in, by dotted path. Each must have one of the values listed for it."""
    name_claim: Text = "email"
    """The claim that names the author of a change in the history. If it is absent, `sub` is used."""


Role = Literal["viewer", "support", "approver"]
"""Each role includes those before it."""


class ApiToken(Model):
    name: Annotated[str, AfterValidator(_validate_token_name)]
    """The author of its changes. Two tokens may share a name, so that they overlap during a rotation."""
    role: Annotated[Role, CaseInsensitive]
    """`viewer` reads, `support` also changes workspaces' own denials, and `approver` also decides."""
    token: Annotated[SecretStr, _require_token_length(32)]
    """Write it as ${file:PATH} to rotate it without a restart."""


class Admin(Model):
    listen: ListenAddress = Address("127.0.0.1", 9090)
    token: Annotated[SecretStr, _require_token_length(16)] | None = None
    """A shared secret that signs in to the console. Without it or `oidc`, there is no console."""
    oidc: Oidc | None = None
    """Signs each person in to the console under a verified name."""
    url: BaseUrl | None = None
    """The console's URL in the browser. Required with `oidc`, and for any address but loopback."""
    api_tokens: Annotated[tuple[ApiToken, ...], NullAsEmpty] = ()
    """The bearer tokens of the admin API. Without one, there is no API."""

    @model_validator(mode="after")
    def _require_distinct_tokens(self) -> Self:
        tokens = [self.token, *(each.token for each in self.api_tokens)]
        if len(set(tokens)) < len(tokens):  # A viewer would otherwise hold an approver's token.
            raise ValueError("each of api_tokens needs its own token, which differs from admin.token.")
        return self

    @model_validator(mode="after")
    def _require_url_with_oidc(self) -> Self:
        if self.oidc and not self.url:
            raise ValueError("oidc needs url, the console's address, from which the redirect URI is derived.")
        return self

    @property
    def has_console(self) -> bool:
        return bool(self.token or self.oidc)

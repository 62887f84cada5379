"""The `upstream` section of gateway.yaml, and the limits on API calls."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, model_validator

from gateway.auth.config import IssuerEndpoint
from gateway.common.errors import suggest_choice
from gateway.common.model import CaseInsensitive, Model, Text
from gateway.common.urls import BaseUrl
from gateway.tools.spec import HeaderName, is_forbidden_header, normalize_header_name


class SameResource(Model):
    """The API receives the caller's verified token."""

    type: Annotated[Literal["same_resource"], CaseInsensitive]


class TokenExchange(IssuerEndpoint):
    """The API receives a token from an RFC 8693 exchange at `url`."""

    type: Annotated[Literal["token_exchange"], CaseInsensitive]
    audience: Text | None = None
    resource: Text | None = None


def _validate_header_value(value: SecretStr) -> SecretStr:
    if not re.fullmatch(r"[ -~]+", value.get_secret_value()):
        raise ValueError("write one line of ASCII text, such as 'Bearer ${API_KEY}'.")
    return value


class StaticCredential(Model):
    """The API receives one fixed secret header."""

    type: Annotated[Literal["static"], CaseInsensitive]
    header: HeaderName = "Authorization"
    value: Annotated[SecretStr, AfterValidator(_validate_header_value)]
    workspace: Text | None = None
    """The only workspace that the secret grants access to. Required if tokens have a workspace claim."""


def _parse_credential(value: Any) -> Model:
    models_by_type: dict[str, type[Model]] = {
        "same_resource": SameResource,
        "token_exchange": TokenExchange,
        "static": StaticCredential,
    }
    if not isinstance(value, dict):
        raise ValueError("write a mapping, such as {type: same_resource}.")
    name = str(value.get("type") or "").strip().lower()
    if name not in models_by_type:
        # With a comma missing, `name` includes the next key and its secret.
        redacted_name = re.sub(r"(?s) .*", " ...", name)
        raise ValueError(
            f"{redacted_name!r} is not a credential type. {suggest_choice(name, models_by_type)}"
        )
    return models_by_type[name].model_validate(value)


class Upstream(Model):
    base_url: BaseUrl
    credential: Annotated[SameResource | TokenExchange | StaticCredential, BeforeValidator(_parse_credential)]
    timeout_seconds: float = Field(10, gt=0, le=600)
    headers: dict[HeaderName, Annotated[SecretStr, AfterValidator(_validate_header_value)]] = Field({})
    """Sent with every API call, such as a version or a second key."""

    @property
    def configured_header_names(self) -> list[str]:
        """The credential's header, then those in `headers`. No tool argument may set any of them."""
        credential = self.credential
        return [
            credential.header if isinstance(credential, StaticCredential) else "Authorization",
            *self.headers,
        ]

    @model_validator(mode="after")
    def _validate_headers(self) -> Self:
        names = list(map(normalize_header_name, self.configured_header_names))
        for name in self.headers:
            if names.count(normalize_header_name(name)) > 1:
                raise ValueError(f"`headers` sets {name}, which is already set. Remove it there.")
            if is_forbidden_header(name):
                raise ValueError(f"`headers` may not set {name}, which the gateway controls. Remove it.")
        return self


class ApiLimits(Model):
    reply_bytes: int = Field(16 << 20, ge=1024)
    """The largest API response, after decompression."""
    result_bytes: int = Field(50_000, ge=1000)
    """The largest result, as JSON. Rows beyond it are dropped, and the result says so."""
    scan_rows: int = Field(5000, ge=1, le=100_000)
    """The most rows that one query reads. Beyond it the result says that it is incomplete."""
    scan_bytes: int = Field(16 << 20, ge=1024)
    """A query requests no more pages once it has read this much JSON."""
    api_calls_in_flight: int = Field(512, ge=1)
    """Shared evenly among the workers. One caller can use half, and one workspace three quarters."""

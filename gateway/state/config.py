"""The `webhook` key of gateway.yaml."""

from base64 import b64decode
from contextlib import suppress
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, SecretStr, model_validator

from gateway.common.model import CaseInsensitive, Model, OneOrMany
from gateway.common.urls import SecureUrl

MIN_KEY_BYTES = 24


def decode_signing_key(secret: SecretStr) -> bytes:
    return b64decode(secret.get_secret_value().removeprefix("whsec_"), validate=True)


def _validate_secret(secret: SecretStr) -> SecretStr:
    with suppress(ValueError):
        if len(decode_signing_key(secret)) >= MIN_KEY_BYTES:
            return secret
    raise ValueError(
        f"write whsec_ and at least {MIN_KEY_BYTES} bytes in base64: `echo whsec_$(openssl rand -base64 32)`."
    )


class Webhook(Model):
    url: SecureUrl = Field(repr=False)
    """Receives the events: new pending connectors, applications and decisions."""
    format: Annotated[Literal["slack", "json"], CaseInsensitive] = "slack"
    """Slack-compatible messages, or signed Standard Webhooks events."""
    secret: OneOrMany[Annotated[SecretStr, AfterValidator(_validate_secret)]] = ()
    """Signs `json` events. During a rotation, list the old and the new one."""

    @model_validator(mode="after")
    def _require_secret_with_json(self) -> Self:
        if bool(self.secret) != (self.format == "json"):
            raise ValueError("set both `format: json` and `secret`, or neither. Slack messages are unsigned.")
        return self

"""The field types that policy.yaml and connectors.yaml share."""

import re
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from gateway.common.model import CaseInsensitive, SingleValue
from gateway.policy.connector_ids import POLICY_ID
from gateway.policy.redirects import MAX_URI_LENGTH

_REDIRECT_URI_SYNTAX = re.compile(
    r"[A-Za-z][A-Za-z0-9+.-]*:(//[^/*?#\s]*|[^/*?#\s]*)(/(\*|[^/*?#\s]*))*(\?[^#*\s]*)?"
)


def _validate_redirect_uri(value: str) -> str:
    if not _REDIRECT_URI_SYNTAX.fullmatch(value):
        raise ValueError(
            "write a whole redirect URI with an exact host, where * is a whole path segment: "
            "https://a.example/oauth/*."
        )
    return value


def _validate_connector_id(value: str) -> str:
    if not POLICY_ID.fullmatch(value):
        raise ValueError(
            "write up to 64 letters, digits, dots, dashes and underscores, starting with a letter or a digit."
        )
    return value


def _validate_version(value: object) -> int:
    if str(value) != "1":
        raise ValueError(f"this release reads version 1, not {value!r}. Correct it, or upgrade the gateway.")
    return 1


ConnectorId = Annotated[str, CaseInsensitive, AfterValidator(_validate_connector_id)]
FormatVersion = Annotated[int, BeforeValidator(_validate_version)]
RedirectUri = Annotated[SingleValue, Field(max_length=MAX_URI_LENGTH), AfterValidator(_validate_redirect_uri)]

"""Converts an anonymous RFC 7591 request into the metadata that is registered. Performs no I/O.

Only allowlisted fields are read. Hydra's admin API would also accept `skip_consent`, `metadata`, token
lifespans, and URLs that Hydra fetches, such as `jwks_uri`.
"""

import re
from typing import Any

from authlib.oauth2.rfc7591 import ClientMetadataClaims
from joserfc.errors import InvalidClaimError

from gateway.auth.hydra_admin import LINK_FIELDS, USER_GRANTS
from gateway.auth.registrations import MAX_TEXT_LENGTH, REDIRECT_URI_LIMIT
from gateway.common import jsontext
from gateway.config.snapshot import Snapshot
from gateway.policy.redirects import MAX_URI_LENGTH, is_literal_uri
from gateway.server.errors import RefusalError

MAX_LINK_LENGTH = 1024
MAX_CONTACTS = 10

_AUTH_METHODS = ("none", "client_secret_basic", "client_secret_post")
_ALLOWED_FIELDS = ("redirect_uris", "token_endpoint_auth_method", "client_name", "contacts", *LINK_FIELDS)
# Hydra advertises these itself, and some clients request every advertised scope.
_HYDRA_SCOPES = ("openid", "offline", "offline_access")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_REDIRECT_URI_RULE = (
    "must use https on a public host, http or https on localhost, 127.0.0.1 or [::1], or an app's private "
    f"scheme. It must have at most {MAX_URI_LENGTH} characters of RFC 3986, with no user, fragment, *, "
    "comma, dot segment, or % outside the query"
)


def list_client_scopes(snapshot: Snapshot) -> list[str]:
    """Return the scopes of every registered client, whatever it requested.

    Hydra refuses any other scope at sign-in, and a client requests a write scope only when it needs one.
    """
    scopes, tools = snapshot.config.auth.scopes, snapshot.tools
    tool_scopes = scopes.to_advertised_names(scope for tool in tools.values() for scope in tool.scopes)
    return sorted({*tool_scopes, *scopes.get_first_sign_in_scopes(tools.read_scopes), *_HYDRA_SCOPES})


def parse_client_metadata(body: bytes, scopes: list[str]) -> dict[str, Any]:
    """Return the metadata to register, with no null or empty field. Raise RefusalError if it is invalid."""
    try:
        document = jsontext.decode(jsontext.VALUE_DECODER, body)
    except ValueError:
        document = None
    if not isinstance(document, dict):
        raise _create_metadata_error("body", "must be a JSON object in UTF-8")
    fields = {name: document[name] for name in _ALLOWED_FIELDS if document.get(name) not in (None, "", [])}
    claims = ClientMetadataClaims(fields, {})
    try:
        claims.validate()
    except InvalidClaimError as error:
        raise _create_metadata_error(error.claim, "has a wrong type or an invalid URI") from None
    if claims["token_endpoint_auth_method"] not in _AUTH_METHODS:
        raise _create_metadata_error("token_endpoint_auth_method", f"must be {' or '.join(_AUTH_METHODS)}")
    _validate_redirect_uris(claims.get("redirect_uris", []))
    _validate_display_fields(claims)
    # The server may replace requested values (RFC 7591, 3.2.1). Other grants issue tokens without a redirect.
    return {**claims, "grant_types": USER_GRANTS, "response_types": ["code"], "scope": " ".join(scopes)}


def _create_metadata_error(field: str, problem: str) -> RefusalError:
    code = "invalid_redirect_uri" if field.startswith("redirect_uris") else "invalid_client_metadata"
    return RefusalError(400, code, f"{field} {problem}.")


def _validate_redirect_uris(uris: list[str]) -> None:
    max_count, max_length = REDIRECT_URI_LIMIT
    if not 1 <= len(uris) <= max_count or sum(map(len, uris)) > max_length:
        limits = f"1 to {max_count} URIs, with at most {max_length} characters in total"
        raise _create_metadata_error("redirect_uris", f"must list {limits}")
    for index, uri in enumerate(uris):
        if not is_literal_uri(uri):  # No approval could list it.
            raise _create_metadata_error(f"redirect_uris[{index}]", _REDIRECT_URI_RULE)


def _validate_display_fields(claims: dict[str, Any]) -> None:
    contacts = claims.get("contacts", [])
    if len(contacts) > MAX_CONTACTS or "" in contacts:
        raise _create_metadata_error("contacts", f"must list at most {MAX_CONTACTS} non-empty strings")
    texts = [(name, claims.get(name, "")) for name in ("client_name", *LINK_FIELDS)]
    for name, text in (*texts, *(("contacts", contact) for contact in contacts)):
        max_length = MAX_LINK_LENGTH if name in LINK_FIELDS else MAX_TEXT_LENGTH
        # PostgreSQL cannot store NUL, so Hydra would return 500, which is reported as an outage.
        if len(text) > max_length or _CONTROL_CHARACTER.search(text):
            raise _create_metadata_error(name, f"must have at most {max_length} non-control characters")

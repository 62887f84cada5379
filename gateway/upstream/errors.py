"""Converts API failures to tool errors that advise the model and expose no internals of the API."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from gateway.common import jsontext
from gateway.tools.errors import ToolError
from gateway.tools.fields import build_path_tree, remove_fields_at_any_depth
from gateway.tools.response import ApiResponse
from gateway.tools.rest import RestRequest

MAX_REASON_LENGTH = 300

_MAX_ERROR_BYTES = 65_536
_REASON_KEYS = ("error", "title", "message", "error_description", "detail", "msg", "errors")
_FIELD_KEYS = ("loc", "field", "param", "source.pointer", "source.parameter")
_DEBUG_KEY = re.compile(r"trace|stack|debug|exception", re.IGNORECASE)
_MAX_DEPTH = 16
_INDENTED_LINE = re.compile(r"\n[ \t]")
_REFUSAL_ADVICE = "The API refused the request. Check the arguments."
_FAILURE_ADVICE = "The API reported that the request failed. Check the arguments."
_DELIMITERS_TO_SPACES = str.maketrans('=",;', "    ")
_ADVICE_BY_STATUS = {
    401: "The API refused the gateway's own credential. Signing in again will not help; tell the operator.",
    403: "The API does not allow this for your account or workspace.",
    404: "The API found nothing.",
    429: "The API is limiting requests. Wait, then try again.",
}
_RETRY_AFTER = re.compile(r"(\d{1,9})|[A-Za-z]{3}, \d\d [A-Za-z]{3} \d{4} \d\d:\d\d:\d\d GMT", re.ASCII)


class TokenRefusedError(Exception):
    """The API refused the caller's own token, so the client should refresh it."""


class ApiRefusedError(ToolError):
    """The API returned 4xx, or a 2xx that reports a failure.

    `advice` is the message without the text from the response body.
    """

    def __init__(self, status: int, advice: str, reason: str) -> None:
        outcome = {404: "not_found", 429: "api_rate_limited"}.get(status, "api_refused")
        super().__init__(outcome, f"{advice} (HTTP {status}{f': {reason}' if reason else ''})")
        self.status = status
        self.advice = f"{advice} (HTTP {status})"


def create_no_response_error(outcome: str, cause: str, *, is_write: bool) -> ToolError:
    """Return the error for a request that may have reached the API but got no usable response."""
    if is_write:
        advice = "The outcome is unknown: it may have been executed. Check before you repeat it."
        return ToolError("outcome_unknown", f"{cause} {advice}")
    return ToolError(outcome, f"{cause} Try again later.")


def has_failure_body(response: ApiResponse, success_values: Mapping[str, Any]) -> bool:
    """Return whether the body has another value at a path of `success_values`. A missing path passes."""
    body = _decode_json(response.body)
    values = ((jsontext.get_by_path(body, path), expected) for path, expected in success_values.items())
    return any(value not in (None, expected) for value, expected in values)


def create_status_error(
    request: RestRequest, response: ApiResponse, credentials: Iterable[str], hide: frozenset[str]
) -> ToolError:
    """Return the error for a failed `response`. Omit the API's reason if it quotes a credential."""
    status, retry_advice = response.status, ""
    if match := _RETRY_AFTER.fullmatch(response.headers.get("Retry-After", "")):
        retry_advice = f" Retry after {match[0]}{' seconds' if match[1] else ''}."
    if status // 100 not in (2, 4):
        cause = "failed" if status >= 500 else "returned a redirect, which is not followed"
        return create_no_response_error(
            "api_failed", f"The API {cause} (HTTP {status}).{retry_advice}", is_write=request.method != "GET"
        )
    advice = _ADVICE_BY_STATUS.get(status, _FAILURE_ADVICE if status < 300 else _REFUSAL_ADVICE)
    if status == 404 and request.has_id:
        advice += " Check the id, or list the items first."
    reason = "" if status == 401 else _extract_reason(response, hide)
    if any(_extract_secret(credential) in reason for credential in credentials):
        reason = ""
    return ApiRefusedError(status, f"{advice}{retry_advice}", reason[:MAX_REASON_LENGTH])


def _extract_secret(credential: str) -> str:
    """Return the longest token after the scheme, such as the quoted value in `Token token="..."`."""
    return max(credential.strip().split(" ", 1)[-1].translate(_DELIMITERS_TO_SPACES).split(" "), key=len)


def _decode_text(body: bytes) -> str:
    return body.decode("utf-8-sig", "replace")


def _decode_json(body: bytes) -> Any:
    """Return the decoded `body`, or None if it is not JSON."""
    try:
        return jsontext.decode(jsontext.VALUE_DECODER, _decode_text(body).encode())
    except ValueError:
        return None


def _extract_reason(response: ApiResponse, hide: frozenset[str]) -> str:
    if len(response.body) > _MAX_ERROR_BYTES:
        return ""
    error_body = _decode_json(response.body)
    if error_body is None and response.media_type == "text/plain":
        error_body = _decode_text(response.body)
    if isinstance(error_body, str):
        # Text cannot be filtered by `hide`, and its indented lines are usually a stack trace.
        return "" if hide else " ".join(_INDENTED_LINE.split(error_body.strip())[0].split())
    if jsontext.exceeds_limits(error_body, _MAX_DEPTH):
        return ""
    visible_body = remove_fields_at_any_depth(error_body, build_path_tree(hide)) if hide else error_body
    return ": ".join(_collect_messages(visible_body, is_root=True))


def _collect_messages(value: Any, *, is_root: bool = False) -> list[str]:
    """Return only the strings under conventional error keys. Other keys may have traces or data."""
    if isinstance(value, list):
        return [text for item in value for text in _collect_messages(item)]
    if not isinstance(value, dict):
        return [value] if isinstance(value, str) else []
    members = {key: item for key, item in value.items() if not _DEBUG_KEY.search(key)}
    # A body with a key such as `message` is not a map of fields, though `title` is a common field's name.
    reason_keys = members.keys() & _REASON_KEYS
    if (reason_keys <= {"title"} if is_root else members.keys() - reason_keys) and _is_field_error_map(
        members
    ):
        return list(_iterate_field_errors(members, ""))
    errors = members.get("errors")
    if isinstance(errors, dict) and errors.keys().isdisjoint(_REASON_KEYS):  # A field may have one message.
        members["errors"] = {key: [item] if isinstance(item, str) else item for key, item in errors.items()}
    messages = _collect_messages([members.get(key) for key in _REASON_KEYS])
    field = _find_field_name(members)
    return [field, *(messages or _collect_messages(members.get("code")))] if field else messages


def _find_field_name(error: dict[str, Any]) -> str | None:
    for key in _FIELD_KEYS:
        if isinstance(name := jsontext.get_by_path(error, key), str | list):
            return name if isinstance(name, str) else ".".join(map(str, name))
    return None


def _is_field_error_map(value: Any) -> bool:
    """Return whether every leaf is a list of messages. A bare string could be customer data."""
    if isinstance(value, dict):
        return all(map(_is_field_error_map, value.values()))
    return isinstance(value, list) and all(
        isinstance(item, str) or _is_field_error_map(item) for item in value
    )


def _iterate_field_errors(value: Any, path: str) -> Iterator[str]:
    if isinstance(value, list) and (messages := [item for item in value if isinstance(item, str)]):
        yield f"{path}: {' '.join(messages)}"
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        if not isinstance(item, str) and not _DEBUG_KEY.search(str(key)):
            yield from _iterate_field_errors(item, f"{path}.{key}" if path else str(key))

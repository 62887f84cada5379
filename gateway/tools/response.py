"""Converts a successful API response to a `Result`: decodes the body, and reads its envelope and paging."""

from base64 import b64encode
from collections.abc import Mapping
from email.message import Message
from typing import Any

from msgspec import Struct

from gateway.common import jsontext
from gateway.common.jsontext import decode_level
from gateway.tools.catalog import GATEWAY_FIELDS, Call
from gateway.tools.errors import ToolError
from gateway.tools.fields import get_rows
from gateway.tools.pagination import has_next_link
from gateway.tools.result import Page, Result, build_result

_CTA_MEMBERS = frozenset({"text", "url"})
_API_SAMPLE_NOTICE = "Sample data, not this workspace's own. The API gave no reason."
_NOT_JSON_MESSAGE = (
    "The API's reply was not valid JSON. Try again later. "
    "If this tool always answers in text, the gateway's operator must declare it with `reply: text`."
)
_NOT_TEXT_MESSAGE = (
    "The API's reply is binary, or is not in the encoding that it names, so it cannot be shown."
)


class ApiResponse(Struct, frozen=True):
    status: int
    headers: Mapping[str, str]
    body: bytes

    def __repr__(self) -> str:
        return f"<ApiResponse {self.status}>"  # Omit the body, which is customer data.

    @property
    def media_type(self) -> str:
        return self.headers.get("Content-Type", "").partition(";")[0].strip().lower()

    @property
    def has_json_media_type(self) -> bool:
        return self.media_type.endswith(("/json", "+json"))


def build_live_result(
    call: Call, response: ApiResponse, hide: frozenset[str], *, is_mode_required: bool
) -> Result:
    """Convert `response` to a result. Raise ToolError if it is malformed or cannot be filtered."""
    try:
        return _parse_response(call, response, hide, is_mode_required)
    except ToolError as error:
        if not call.tool.is_write:
            raise
        message = "The API accepted the request, so do not repeat it, but its reply cannot be shown"
        raise ToolError(error.outcome, f"{message} ({error.outcome}).") from None


def _parse_response(call: Call, response: ApiResponse, hide: frozenset[str], mode_required: bool) -> Result:
    response_format, is_write = call.tool.spec.reply, call.tool.is_write
    if response_format == "image":
        image = b64encode(response.body).decode()
        return _build_result_from_content(image, call, response, hide, mode_required)
    if not response.body:
        # A 200 with a JSON Content-Type and an empty body was probably truncated in transit.
        if (
            response.status == 200
            and response_format != "text"
            and not is_write
            and response.has_json_media_type
        ):
            raise ToolError("bad_reply", "The API's reply was empty, where JSON was due. Try again later.")
        content = "" if response_format == "text" and response.status == 200 else None
        return _build_result_from_content(content, call, response, hide, mode_required)
    if response_format == "text" or (response_format == "auto" and not response.has_json_media_type):
        return _build_result_from_content(_decode_text(response), call, response, hide, mode_required)
    try:
        try:
            return _build_result_from_content(
                jsontext.decode_outer_levels(response.body), call, response, hide, mode_required
            )
        except ValueError:  # Retry, in case of a byte order mark or a truncated UTF-8 sequence.
            repaired = response.body.decode("utf-8-sig", "replace").encode()
            return _build_result_from_content(
                jsontext.decode_outer_levels(repaired), call, response, hide, mode_required
            )
    except (ValueError, RecursionError):
        if not (is_write and response.media_type == "text/plain"):
            raise ToolError("bad_reply", _NOT_JSON_MESSAGE) from None
    # Many APIs confirm a write with a word such as "OK".
    return _build_result_from_content(_decode_text(response), call, response, hide, mode_required)


def _decode_text(response: ApiResponse) -> str:
    header = Message()
    header["Content-Type"] = response.headers.get("Content-Type", "")
    try:
        text = response.body.decode(header.get_content_charset("utf-8"))
    except (ValueError, LookupError):
        raise ToolError("bad_reply", _NOT_TEXT_MESSAGE) from None
    if "\0" in text:
        raise ToolError("bad_reply", _NOT_TEXT_MESSAGE)
    return text.removeprefix("\ufeff")


def _build_result_from_content(
    content: Any, call: Call, response: ApiResponse, hide: frozenset[str], mode_required: bool
) -> Result:
    tool, meta, next_page = call.tool, {}, None
    if tool.has_envelope and type(content) is dict and type(content.get("_meta")) is dict:
        meta = content.pop("_meta")
    label, extras = _read_meta(meta, mode_required)
    if hide and "cta" in label:
        label["cta"] = {key: value for key, value in label["cta"].items() if key in _CTA_MEMBERS}
    if pager := tool.pager:
        has_total = type(content) is dict and "total" in content
        if not has_total and (total := pager.get_header_total(response.headers)) is not None:
            extras["total"] = total
        next_page = pager.get_next_page_arguments(
            call.arguments, content, get_rows(content, tool.rows_key), response.headers
        )
    elif has_next_link(response.headers) and isinstance(get_rows(content, tool.rows_key), list):
        next_page = {}
    # `Location` cannot be filtered, and often contains a field of the new record.
    if response.status in (201, 202) and "Location" in response.headers and not (hide or tool.fields):
        extras["location"] = response.headers["Location"].encode(errors="replace").decode()
    return build_result(call, Page(label, content, extras, next_page), hide)


def _read_meta(meta: dict[str, Any], mode_required: bool) -> tuple[dict[str, Any], dict[str, Any]]:
    """Split SignalRaven's `_meta` into the label (mode, notice and cta) and its other members."""
    mode = (
        jsontext.VALUE_DECODER.decode(meta.pop("mode"))
        if "mode" in meta
        else None
        if mode_required
        else "live"
    )
    if mode not in ("live", "sample"):
        raise ToolError("bad_mode", "The API did not say that its data is live or sample, so it is withheld.")
    label: dict[str, Any] = (
        {"mode": mode, "notice": _API_SAMPLE_NOTICE} if mode == "sample" else {"mode": mode}
    )
    if not meta:
        return label, {}
    # The output schema declares these types, and clients reject a result that violates it.
    if isinstance(notice := jsontext.VALUE_DECODER.decode(meta.get("notice", b"null")), str):
        label["notice"] = notice
    if isinstance(cta := decode_level(meta.get("cta")), dict) and all(
        isinstance(jsontext.VALUE_DECODER.decode(cta[key]), str) for key in cta.keys() & _CTA_MEMBERS
    ):
        label["cta"] = cta
    return label, {key: value for key, value in meta.items() if key not in GATEWAY_FIELDS}

"""Lossless, lazy JSON decoding.

A value stays encoded (`Raw`) until it must be inspected, which is fast and keeps every number exact. A lone
surrogate, which strict parsers reject, becomes U+FFFD.
"""

import math
import re
from itertools import chain
from typing import Any, TypeVar

import orjson
from msgspec import DecodeError, Raw, ValidationError
from msgspec.json import Decoder, Encoder
from pydantic_core import PydanticSerializationError, to_json

T = TypeVar("T")
Members = dict[str, Raw]

encode = Encoder().encode
MEMBERS_DECODER = Decoder(Members)
LEVEL_DECODER: Decoder[Members | list[Raw]] = Decoder(Members | list[Raw])
"""Decodes the outermost object or array, and leaves its values as `Raw`."""
RAW_DECODER = Decoder(Raw)
VALUE_DECODER: Decoder[Any] = Decoder()

_TWO_LEVEL_DECODER: Decoder[dict[str, Any]] = Decoder(
    dict[str, list[Raw] | Members | str | int | bool | None]
)
_LONE_SURROGATE = re.compile(
    rb"\\ud(?:[89ab][0-9a-f]{2}(?!\\ud[c-f])|[c-f][0-9a-f]{2}(?<!\\ud[89ab]..\\u....))", re.IGNORECASE
)


def decode(decoder: Decoder[T], content: bytes) -> T:
    """Decode `content`. Raises ValueError if it is not JSON of the type of `decoder`."""
    try:
        try:
            return decoder.decode(content)
        except DecodeError:
            # Rewrite escaped backslashes first, so that none matches as the start of a surrogate escape.
            repaired, count = _LONE_SURROGATE.subn(rb"\\ufffd", content.replace(rb"\\", rb"\u005c"))
            if not count:
                raise
            return decoder.decode(repaired)
    except RecursionError:
        raise ValueError("JSON is nested too deeply") from None


def quote_json(json: bytes) -> bytes:
    """Return `json` encoded as a JSON string. Raises ValueError if it is not UTF-8."""
    if json.isascii():
        return orjson.dumps(json.decode())
    # Converting non-ASCII text to `str` and back is slow. `to_json` validates and escapes the bytes.
    try:
        return to_json(json)
    except PydanticSerializationError:
        raise ValueError("JSON is not UTF-8") from None


def decode_outer_levels(body: bytes) -> Any:
    """Decode two levels of an object, or one level of an array. Deeper values stay `Raw`.

    One pass both validates `body` and finds its rows. Raises ValueError if it is not JSON.
    """
    if body.lstrip()[:1] != b"{":
        return _decode_outer_level(decode(RAW_DECODER, body))
    try:
        return decode(_TWO_LEVEL_DECODER, body)
    except ValidationError:  # A member is a float, which stays exact only as `Raw`.
        return {key: _decode_outer_level(value) for key, value in decode(MEMBERS_DECODER, body).items()}


def _decode_outer_level(value: Raw) -> Any:
    first_byte = memoryview(value)[0]
    if first_byte in b"{[":
        return LEVEL_DECODER.decode(value)
    return VALUE_DECODER.decode(value) if first_byte in b'"tfn' else value


def decode_level(value: Any) -> dict[str, Any] | list[Any] | None:
    """Return the members or items of `value`, which may be valid `Raw` JSON, or None for a scalar."""
    value_type = type(value)
    if value_type is Raw:
        return LEVEL_DECODER.decode(value) if memoryview(value)[0] in b"{[" else None
    return value if value_type is dict or value_type is list else None


def exceeds_limits(value: Any, max_depth: int, max_values: float = math.inf) -> bool:
    """Return whether `value` nests deeper than `max_depth`, or has more than `max_values` values."""
    level = [value]
    for _ in range(max_depth + 1):
        if (max_values := max_values - len(level)) < 0:
            return True
        containers = [
            item.values() if type(item) is dict else item for item in level if type(item) in (dict, list)
        ]
        if not containers:
            return False
        level = list(chain.from_iterable(containers))
    return True


def get_by_path(value: Any, path: str) -> Any:
    """Return the value at a dotted `path`, or None. A key may contain dots, as a URL does."""
    if type(value) is Raw:
        value = decode_level(value)
    if not isinstance(value, dict):
        return None
    if path in value:
        return value[path]
    dot_index = path.find(".")
    while dot_index > 0:
        if (match := get_by_path(value.get(path[:dot_index]), path[dot_index + 1 :])) is not None:
            return match
        dot_index = path.find(".", dot_index + 1)
    return None


def format_scalar(value: Any) -> str:
    """Format `value` for a URL or a YAML file: a string unchanged, any other type as JSON."""
    return value if isinstance(value, str) else encode(value).decode()

"""Sanitize a document's names and descriptions for use in a catalog and in file names."""

import hashlib
import html
import re
import unicodedata
from collections.abc import Collection
from functools import lru_cache
from itertools import chain, count
from typing import Any

MAX_NAME_LENGTH = 64

_JOINERS = "\u200c\u200d"  # Zero-width, but required in Persian text and emoji sequences.
# Remove only known HTML elements, because descriptions also contain placeholders such as <name>.
_INLINE_ELEMENTS = "a|abbr|b|code|em|font|i|kbd|mark|s|samp|small|span|strong|sub|sup|tt|u|var"
_BLOCK_ELEMENTS = (
    "blockquote|br|center|d[dlt]|details|div|h[1-6]|hr|img|li|[ou]l|p|pre|summary|table|tbody|t[dhr]|thead"
)
_MARKUP = re.compile(
    r"(?P<code>`[^`\n]{1,200}`)"
    r"|<!--.*?(-->|$)|<(?P<hidden>script|style)\b.*?(</(?P=hidden)>|$)"
    rf"|</?(?:(?P<inline>{_INLINE_ELEMENTS})|{_BLOCK_ELEMENTS})(\s[^<>]*)?/?>"
    r"|(?P<entity>&#?\w{1,8};)",
    re.IGNORECASE | re.DOTALL,
)


def sanitize_description(value: Any, max_length: int) -> str:
    """Return `value` as a single line without HTML or Markdown link targets, or "" for a non-string."""
    if not isinstance(value, str):
        return ""
    text = _MARKUP.sub(_replace_markup, value[: max_length * 10])
    return to_single_line(re.sub(r"\[([^\[\]]+)\]\([^()\s]+\)", r"\1", text), max_length)


def _replace_markup(markup: re.Match[str]) -> str:
    if markup["entity"]:
        return html.unescape(markup["entity"])
    return markup["code"] or ("" if markup["inline"] else " ")


def to_single_line(value: str, max_length: int) -> str:
    """Return at most `max_length` printable characters, truncated at a sentence end if possible."""
    text = " ".join(value.split())
    if not text.isprintable():
        # Invisible characters could carry text that a model reads but a catalog reviewer cannot see.
        text = "".join(char for char in text if char.isprintable() or char in _JOINERS).strip()
    if len(text) <= max_length:
        return text
    end = text.rfind(". ", max_length // 3, max_length)
    return text[: end + 1] if end > 0 else text[: max_length - 3].rsplit(" ", 1)[0] + "..."


@lru_cache(maxsize=4096)
def to_snake_case(text: str) -> str:
    """Convert `getHTTPStatus` or `get/http-status` to `get_http_status`. The result may be empty."""
    letters = "".join(char for char in unicodedata.normalize("NFKD", text) if not unicodedata.combining(char))
    spaced = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z](?!s(?![a-z]))[a-z])", " ", letters)
    return "_".join(re.findall(r"[a-z0-9]+", spaced.lower()))


def make_unique_name(name: str, used_names: Collection[str]) -> str:
    """Return `name`, with a numeric suffix if it is in `used_names`, within MAX_NAME_LENGTH."""
    # After 9, skip to len(used_names) + 1. Linear probing is quadratic for thousands of equal names.
    suffixes = chain(range(1, 10), count(len(used_names) + 1))
    candidates = (_truncate_name(f"{name}_{suffix}" if suffix > 1 else name) for suffix in suffixes)
    return next(candidate for candidate in candidates if candidate not in used_names)


def _truncate_name(name: str) -> str:
    if len(name) <= MAX_NAME_LENGTH:
        return name
    return f"{name[: MAX_NAME_LENGTH - 7].rstrip('_')}_{hashlib.sha256(name.encode()).hexdigest()[:6]}"

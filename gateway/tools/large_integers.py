"""Rewrites the integers in JSON that a JavaScript client would round, as strings of the same digits."""

import re
from typing import Any

from gateway.common.jsontext import encode

MAX_SAFE_INTEGER = 2**53 - 1

_MAX_SAFE_DIGITS = str(MAX_SAFE_INTEGER).encode()
# Maps each byte that can precede a number's digits to ":", and each digit to "0".
_BYTE_CLASSES = bytes.maketrans(b",[- \t\r\n123456789", b":::::::000000000")
_LONG_NUMBER_PREFIX = b":" + b"0" * len(_MAX_SAFE_DIGITS)
_STRING_OR_NUMBER = re.compile(rb'"[^"\\]*(?:\\.[^"\\]*)*"|-?[0-9][0-9.eE+-]*')


def encode_with_integer_strings(value: Any) -> bytes:
    json = encode(value)
    if _LONG_NUMBER_PREFIX not in (b":" + json).translate(_BYTE_CLASSES):
        return json
    return _STRING_OR_NUMBER.sub(_quote_if_large, json)


def _quote_if_large(token: re.Match[bytes]) -> bytes:
    digits = token[0].removeprefix(b"-")
    is_large = digits.isdigit() and (len(digits), digits) > (len(_MAX_SAFE_DIGITS), _MAX_SAFE_DIGITS)
    return b'"%b"' % token[0] if is_large else token[0]

"""Converts stored values to JSON and back."""

from collections.abc import Iterable
from typing import Generic, TypeVar

import msgspec

T = TypeVar("T")

encode_json = msgspec.json.Encoder().encode


def encode_key(text: str) -> bytes:
    """Encode `text` as UTF-8, allowing lone surrogates, which a cookie or a command argument may contain."""
    return text.encode("utf-8", "surrogatepass")


class Decoder(Generic[T]):
    def __init__(self, value_type: type[T]) -> None:
        self._decode = msgspec.json.Decoder(value_type).decode

    def try_decode(self, data: bytes) -> T | None:
        """Return the value, or None if `data` is corrupt."""
        try:
            return self._decode(data)
        except (ValueError, RecursionError):
            return None


class ListingDecoder(Generic[T]):
    """Reuses the results of the previous listing of a table, because few values change between two."""

    def __init__(self, decoder: Decoder[T]) -> None:
        self._decoder = decoder
        self._previous: dict[bytes, T | None] = {}

    def decode_values(self, values: Iterable[bytes]) -> dict[bytes, T | None]:
        """Return the result of `try_decode` for each of `values`."""
        previous, decode = self._previous, self._decoder.try_decode
        decoded = self._previous = {value: previous.get(value) or decode(value) for value in values}
        return decoded

"""Expiring values that are keyed by a secret, such as the console's sessions.

Only a hash of the secret is stored, so read access to the store does not reveal a credential.
"""

import time
from hashlib import sha256

from gateway.state.backends.base import Backend, Row, Table
from gateway.state.encoding import Decoder, encode_json, encode_key

_DECODER = Decoder(str)


class TtlStore:
    def __init__(self, backend: Backend, table: Table) -> None:
        self._backend, self._table = backend, table

    async def add(self, secret: str, value: str, ttl_seconds: float) -> bool:
        """Atomically add `value` if `secret` is absent, and return whether it was added."""
        row = Row(encode_json(value), time.time() + ttl_seconds)
        return await self._backend.put_if(self._table, _hash_secret(secret), row, None)

    async def get(self, secret: str) -> str | None:
        return _decode_value(await self._backend.get(self._table, _hash_secret(secret)))

    async def pop(self, secret: str) -> str | None:
        """Atomically delete and return the value, so that only one concurrent caller receives it."""
        return _decode_value(await self._backend.put(self._table, _hash_secret(secret), None))


def _hash_secret(secret: str) -> bytes:
    return sha256(encode_key(secret)).hexdigest().encode()


def _decode_value(stored: bytes | None) -> str | None:
    return _DECODER.try_decode(stored) if stored else None

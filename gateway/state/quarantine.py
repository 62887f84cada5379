"""Quarantines records that cannot be decoded, so that they affect no others and can be inspected."""

import time
from typing import Literal

import structlog
from msgspec import Struct

from gateway.state.backends.base import Backend, Row, Table
from gateway.state.encoding import Decoder, encode_json

RETENTION_SECONDS = 7 * 86400
MAX_CONTENT_BYTES = 8192

_TABLE = Table("damaged", limit=200)

RecordKind = Literal["client", "connector", "usage", "block", "workspace"]

log = structlog.get_logger()


class DamagedRecord(Struct, frozen=True):
    kind: RecordKind
    id: str
    """A client's, a connector's or a workspace's id, or the key of a block or of a day's usage."""
    at: float
    content: str
    """The first MAX_CONTENT_BYTES of the stored value."""


_DECODER = Decoder(DamagedRecord)


async def quarantine_record(backend: Backend, kind: RecordKind, key: bytes, content: bytes) -> None:
    """Store a copy of a damaged record that the caller is about to delete, or has replaced."""
    text = content[:MAX_CONTENT_BYTES].decode(errors="replace")
    record = DamagedRecord(kind, key.decode(errors="replace"), time.time(), text)
    log.warning("state_record_damaged", kind=kind, id=record.id)
    await backend.put(
        _TABLE, f"{kind}:".encode() + key, Row(encode_json(record), record.at + RETENTION_SECONDS)
    )


async def list_quarantined_records(backend: Backend) -> list[DamagedRecord]:
    records = filter(None, map(_DECODER.try_decode, (await backend.get_rows(_TABLE)).values()))
    return sorted(records, key=lambda record: record.at, reverse=True)

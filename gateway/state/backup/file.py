"""The backup file: JSON Lines, with a header, a line for each row, and a checksum of those lines.

Keys and values are the store's own bytes, in base64. Every later release must read format 1.
"""

import codecs
from collections.abc import Iterable, Iterator
from hashlib import sha256
from pathlib import Path
from typing import BinaryIO, Literal

from msgspec import Struct

from gateway.state.encoding import Decoder, encode_json

FORMAT_VERSION = 1
MAX_HEADER_BYTES = 4096


class BackupError(Exception):
    """The file cannot be imported. The message continues a sentence that starts with the file's name."""


class Header(Struct):
    format: Literal["signalraven-gateway-state"]
    version: int
    created_at: float = 0.0
    release: str = ""


class BackupRow(Struct, array_like=True, gc=False):
    table: str
    key: bytes
    expires: float
    value: bytes


class _Trailer(Struct):
    sha256: str


_HEADER_DECODER, _ROW_DECODER, _TRAILER_DECODER = Decoder(Header), Decoder(BackupRow), Decoder(_Trailer)


class BackupWriter:
    def __init__(self, file: BinaryIO, header: Header) -> None:
        self._file, self._checksum = file, sha256()
        self.write_lines([header])

    def write_lines(self, items: Iterable[Header | BackupRow]) -> None:
        content = b"".join(encode_json(item) + b"\n" for item in items)
        self._checksum.update(content)
        self._file.write(content)

    def write_trailer(self) -> None:
        self._file.write(encode_json(_Trailer(self._checksum.hexdigest())) + b"\n")


def read_header(file: BinaryIO) -> Header | None:
    """Return the header, or None if `file` is not a backup."""
    file.seek(0)
    return _HEADER_DECODER.try_decode(file.readline(MAX_HEADER_BYTES).removeprefix(codecs.BOM_UTF8))


def is_replaceable(path: Path) -> bool:
    """Return whether `path` is missing, empty or a backup. A mistyped name may be the store or the policy."""
    if not path.is_file():
        return not path.exists()
    with path.open("rb") as file:
        return not file.read(1) or read_header(file) is not None


def iterate_rows(file: BinaryIO) -> Iterator[BackupRow]:
    """Yield the rows. BackupError may follow the last one, so read them all once before using any."""
    if not (header := read_header(file)):
        raise BackupError(
            "is not a file that `state export` wrote. If it was edited or compressed, use the original"
        )
    if header.version != FORMAT_VERSION:
        raise BackupError(
            f"has format {header.version}, and this release reads {FORMAT_VERSION}. Use a newer one"
        )
    file.seek(0)
    # A transfer may add a byte order mark or change the line endings, neither of which changes a row.
    checksum = sha256(file.readline().removeprefix(codecs.BOM_UTF8).strip() + b"\n")
    lines = ((number, stripped) for number, line in enumerate(file, 2) if (stripped := line.strip()))
    for line_number, line in lines:
        if row := _ROW_DECODER.try_decode(line):
            checksum.update(line + b"\n")
            yield row
        elif not (trailer := _TRAILER_DECODER.try_decode(line)):
            raise BackupError(f"is truncated or damaged at line {line_number}")
        elif trailer.sha256 != checksum.hexdigest() or next(lines, None):
            raise BackupError("does not match its checksum, so it was edited or damaged")
        else:
            return
    raise BackupError("is truncated: its last line is not a checksum")

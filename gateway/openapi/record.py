"""The record of the last import, which is the base of the three-way merge in --update."""

import hashlib
from pathlib import Path
from typing import Any

import orjson

from gateway.common.model import Model
from gateway.openapi.files import create_file_error
from gateway.openapi.options import ImportOptions
from gateway.openapi.output import ImportedTool

RECORD_FILE = "import-record.json"


class RecordedTool(Model):
    operation: str
    entry: dict[str, Any]
    sample_hash: str
    notes: list[str]

    @classmethod
    def from_tool(cls, tool: ImportedTool) -> "RecordedTool":
        sample_hash = hash_sample(tool.sample)
        return cls(operation=tool.operation, entry=tool.entry, sample_hash=sample_hash, notes=tool.notes)


class ImportRecord(Model):
    options: ImportOptions
    tools: dict[str, RecordedTool]
    """By tool name. Deleted tools remain, so that they are not re-added and their names are not reused."""

    def serialize(self) -> bytes:
        """Return JSON with one line per tool, which keeps the file small and its diffs readable."""
        tools = (orjson.dumps({name: tool.model_dump()})[1:-1] for name, tool in self.tools.items())
        options = orjson.dumps(self.options.model_dump())
        return b'{"options":%b,"tools":{\n%b\n}}\n' % (options, b",\n".join(tools))


def read_record(directory: Path) -> ImportRecord:
    """Read the import record in `directory`. Raise ConfigError if it is missing or invalid."""
    try:
        return ImportRecord.model_validate(orjson.loads((directory / RECORD_FILE).read_text("utf-8-sig")))
    except FileNotFoundError:
        cause = "no such file"
    except (OSError, ValueError):
        cause = "the file is unreadable or invalid"
    message = (
        f"{cause}. --update needs this record to identify your edits, so nothing was written. "
        "Restore it, or import again with another --out and copy your edits to the new catalog."
    )
    raise create_file_error(directory / RECORD_FILE, message)


def hash_sample(sample: bytes) -> str:
    """Hash `sample` with line endings normalized, because Git may convert them."""
    return hashlib.sha256(sample.replace(b"\r\n", b"\n")).hexdigest()[:16]

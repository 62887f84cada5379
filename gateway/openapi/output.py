"""Render tools as readable YAML that round-trips exactly, and write the output files."""

import asyncio
import os
import textwrap
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import orjson
import yaml

from gateway.common import atomic_file
from gateway.common.document import Document, parse_json_scalar
from gateway.common.errors import ConfigError
from gateway.common.printable import escape_unprintable
from gateway.openapi.files import create_file_error
from gateway.openapi.source import Json, UnsupportedError
from gateway.openapi.text import to_single_line

CATALOG_FILE = "tools.yaml"
SAMPLES_DIRECTORY = "sample_data"

_LEFT_OUT_HEADING = "# Left out:\n"
_LINE_WIDTH = 100
_MAX_INLINE_LENGTH = 70
_COMPACT_KEYS = ("schema", "paging", "success", "variants")


@dataclass(frozen=True)
class ImportedTool:
    operation: str
    """The method and the path, exactly as in the document."""
    entry: Json
    fixture: Any
    notes: list[str]

    @property
    def name(self) -> str:
        return str(self.entry["name"])

    @property
    def sample_path(self) -> Path:
        return Path(SAMPLES_DIRECTORY, self.entry["sample"]["file"])

    @cached_property
    def sample(self) -> bytes:
        return orjson.dumps(self.fixture, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE)


def dump_yaml(data: Json, compact: bool = False) -> str:
    """Return `data` as a block mapping. With `compact`, short values use flow style."""
    node = _build_mapping_node(data, compact, inline=False)
    text = yaml.serialize(node, Dumper=yaml.CSafeDumper, width=_LINE_WIDTH - 2, allow_unicode=True)
    # PyYAML leaves some unprintable characters unescaped. `_build_string_node` double-quotes every string
    # that has one, so escaping them here is valid YAML.
    return "\n".join(map(escape_unprintable, text.split("\n")))


def render_tool(tool: ImportedTool) -> str:
    """Return the tool's notes and its item of `tools`. Raise UnsupportedError unless it round-trips."""
    data = {"tools": [tool.entry]}
    try:
        text = textwrap.indent(dump_yaml(data).removeprefix("tools:\n"), "  ")
        is_lossless = Document(Path(CATALOG_FILE), f"tools:\n{text}".encode()).data == data
    except (ConfigError, RecursionError):
        is_lossless = False
    if not is_lossless:
        raise UnsupportedError("a name or a value in its arguments cannot be written in a catalog's YAML")
    return "".join(_format_comment(f"Note: {note}.", "  ") for note in tool.notes) + text


def _build_mapping_node(data: Json, compact: bool, inline: bool) -> yaml.Node:
    pairs = [
        (_build_string_node(key, True), _build_node(item, compact or key in _COMPACT_KEYS, inline))
        for key, item in data.items()
    ]
    return yaml.MappingNode("tag:yaml.org,2002:map", pairs, flow_style=inline)


def _build_node(value: Any, compact: bool, inline: bool) -> yaml.Node:
    """Return the YAML node for `value`. With `compact`, short collections use flow style."""
    inline = inline or (compact and len(str(value)) <= _MAX_INLINE_LENGTH)
    if isinstance(value, dict):
        return _build_mapping_node(value, compact, inline)
    if isinstance(value, list):
        inline = inline or not any(isinstance(item, dict) for item in value)
        items = [_build_node(item, compact, inline) for item in value]
        return yaml.SequenceNode("tag:yaml.org,2002:seq", items, flow_style=inline)
    if isinstance(value, str):
        return _build_string_node(value, inline)
    return yaml.representer.SafeRepresenter().represent_data(value)


def _build_string_node(text: str, inline: bool) -> yaml.Node:
    # PyYAML quotes by YAML 1.1 rules. The catalog is parsed as 1.2, where `1e5` is also a number.
    if not text.isprintable() or parse_json_scalar(text, True) != text:
        style = '"'
    else:
        style = ">" if len(text) > _LINE_WIDTH - 20 and " " in text and not inline else ""
    return yaml.ScalarNode("tag:yaml.org,2002:str", text, style=style)


def _format_comment(text: str, indent: str = "") -> str:
    return f"{indent}# {to_single_line(text, 400)}\n"


def render_catalog(document_name: str, entries: Iterable[str], left_out: dict[str, str]) -> bytes:
    heading = f"Imported from {document_name}. Edit it freely; docs/reference/tools.md explains the keys."
    text = f"{_format_comment(heading)}envelope: none\nlarge_integers: string\ntools:\n" + "\n".join(entries)
    return update_left_out_comments(text, left_out).encode()


def update_left_out_comments(text: str, left_out: dict[str, str], imported: Collection[str] = ()) -> str:
    """Add `left_out` to the "Left out" comments in the catalog `text`, and remove those for `imported`."""
    before, heading, after = text.partition(f"\n{_LEFT_OUT_HEADING}")
    stale_prefixes = tuple(_format_comment(f"{each}:").rstrip() + " " for each in (*imported, *left_out))
    lines = after.splitlines(keepends=True)
    current_lines = dict.fromkeys(_format_comment(f"{each}: {left_out[each]}.") for each in left_out)
    kept_lines = [line for line in lines if line in current_lines or not line.startswith(stale_prefixes)]
    new_lines = [line for line in current_lines if line not in lines]
    heading = f"\n{_LEFT_OUT_HEADING}" if heading or new_lines else ""
    return "".join([before, heading, *kept_lines, *new_lines])


def reject_existing_files(directory: Path, paths: Iterable[Path]) -> None:
    """Raise ConfigError if any of `paths` exists in `directory`."""
    if existing := [path for path in paths if os.path.lexists(directory / path)]:
        reported_path = Path(CATALOG_FILE) if Path(CATALOG_FILE) in existing else existing[0]
        others = f" (and {len(existing) - 1} more)" if len(existing) > 1 else ""
        advice = "Merge into the catalog with --update, choose another --out, or overwrite with --force."
        raise create_file_error(directory / reported_path, f"this file exists{others}. {advice}")


def write_files(directory: Path, contents: dict[Path, bytes], original: bytes | None = None) -> None:
    """Write `contents`, keyed by path relative to `directory`. Raise ConfigError on failure.

    With `original`, the catalog keeps its permissions, and is replaced only if it still has that content.
    """
    try:
        (directory / SAMPLES_DIRECTORY).mkdir(parents=True, exist_ok=True)
        if original is None:
            for path, content in contents.items():
                atomic_file.replace_file(directory / path, None, content)
        elif not asyncio.run(_replace_if_unmodified(directory, contents, original)):
            message = "the file changed during the update. Run it again."
            raise create_file_error(directory / CATALOG_FILE, message)
    except OSError as error:
        raise create_file_error(directory, f"cannot write here: {error.strerror or error}.") from None


async def _replace_if_unmodified(directory: Path, contents: dict[Path, bytes], original: bytes) -> bool:
    target = (directory / CATALOG_FILE).resolve()
    async with atomic_file.lock_file(target, atomic_file.LOCK_TIMEOUT_SECONDS):
        if target.read_bytes() != original:
            return False
        for path, content in contents.items():
            if path != Path(CATALOG_FILE):
                atomic_file.replace_file(directory / path, None, content)
            elif content != original and not atomic_file.replace_file(target, original, content):
                return False
    return True

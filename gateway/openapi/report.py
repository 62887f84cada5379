"""Format the command's output lines."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import orjson

from gateway.config.tools import Catalog
from gateway.openapi.merge import MISSING, Change
from gateway.openapi.output import CATALOG_FILE, SAMPLES_DIRECTORY, ImportedTool
from gateway.openapi.update import UpdateSummary

MAX_TOOLS = 128
"""VS Code rejects a request with more tools."""
MAX_TOKENS = 50_000
BYTES_PER_TOKEN = 4.5

_MAX_SUBJECTS_PER_GROUP = 5
_MAX_VALUE_LENGTH = 70


def format_findings(tools: Iterable[ImportedTool], left_out: dict[str, str]) -> Iterator[str]:
    yield from _format_groups("Left out", left_out.items())
    notes = ((tool.name, note) for tool in tools for note in tool.notes)
    yield from _format_groups("Imported with a note", notes)


def format_import_summary(directory: Path, tool_count: int, dry_run: bool) -> str:
    verb, tools = "Would write" if dry_run else "Wrote", f"{tool_count:,} tool{'s' * (tool_count > 1)}"
    return f"{verb} {tools} to {directory / CATALOG_FILE}, each with a sample."


def format_update_summary(directory: Path, summary: UpdateSummary, tool_count: int, dry_run: bool) -> str:
    changed_count = sum(any(change.kind == "changed" for change in each) for each in summary.changes.values())
    counts = f"{len(summary.added):,} added, {changed_count:,} changed, {tool_count:,} in all"
    return f"{'Would update' if dry_run else 'Updated'} {directory / CATALOG_FILE}: {counts}."


def format_catalog_warnings(catalog: Catalog) -> Iterator[str]:
    """Yield the estimated size of the tool list, and warn of an excess and of writes with a read's scopes."""
    definitions = (tool.build_definition() for tool in catalog.values())
    model_input = [{key: each[key] for key in ("name", "description", "inputSchema")} for each in definitions]
    tokens = int(float(f"{len(orjson.dumps(model_input)) / BYTES_PER_TOKEN:.2g}"))
    yield f"The tool list takes about {tokens:,} tokens of a model's context."
    if len(catalog) > MAX_TOOLS or tokens > MAX_TOKENS:
        yield (
            f"Warning: this catalog is too large for a model. Stay within {MAX_TOOLS} tools and "
            f"{MAX_TOKENS:,} tokens by selecting with --tag, --path or --operation."
        )
    read_scopes = {scope for tool in catalog.values() if not tool.is_write for scope in tool.scopes}
    writes = (name for name, tool in catalog.items() if tool.is_write and tool.scopes <= read_scopes)
    warning = "a token for reading can also call these writes. Give them a scope with --write-scope"
    yield from _format_groups("Warning", ((name, warning) for name in writes))


def format_changes(summary: UpdateSummary) -> Iterator[str]:
    yield from _format_groups("In the document's version of a tool", summary.notes)
    for tool in summary.added:
        yield f"+ {tool.name}: {tool.operation}, scope {_format_value(tool.entry['scope'])}"
    for name, changes in summary.changes.items():
        yield from (_format_change(name, change) for change in changes)
    yield from (f"! {name}: not updated: {reason}." for name, reason in summary.skipped.items())
    not_added = ((name, "add one with --add NAME") for name in summary.not_added)
    yield from _format_groups("Not in the catalog", not_added)


def format_next_steps(
    directory: Path, base_url: str, api_keys: Sequence[tuple[str, str]], fixed_headers: Sequence[str]
) -> Iterator[str]:
    """Yield setup instructions. `api_keys` holds (location, name) pairs."""
    if "://" not in base_url:
        base_url = f"https://YOUR-API-HOST/{base_url.lstrip('./')}".rstrip("/")
    headers = [name for location, name in api_keys if location == "header"]
    yield ""
    yield "Next:"
    yield "  1. Read the descriptions and samples: every client that is not denied will see them."
    yield "  2. Set these in gateway.yaml (`signalraven-gateway init DIR` writes one):"
    yield f"       tools: {(directory / CATALOG_FILE).absolute()}"
    yield f"       samples: {(directory / SAMPLES_DIRECTORY).absolute()}"
    yield "       upstream:"
    yield f"         base_url: {base_url}"
    if headers:
        value = _format_env_reference(headers[0])
        yield f"         credential: {{type: static, header: {headers[0]}, value: {value}}}"
    if others := list(dict.fromkeys([*headers[1:], *fixed_headers])):
        pairs = ", ".join(f"{name}: {_format_env_reference(name)}" for name in others)
        yield f"         headers: {{{pairs}}}"
    for location, name in api_keys:
        if location != "header":
            yield f"     The API expects the key {name!r} in the {location}, which the gateway cannot send."
    yield "  3. Run `signalraven-gateway check`, then `signalraven-gateway serve`."


def _format_env_reference(header: str) -> str:
    name = re.sub(r"[^A-Z0-9]+", "_", header.upper()).removeprefix("X_").removeprefix("API_")
    return f'"${{API_{name}}}"'


def _format_groups(heading: str, items: Iterable[tuple[str, str]]) -> Iterator[str]:
    by_reason: dict[str, list[str]] = {}
    for subject, reason in items:
        by_reason.setdefault(reason, []).append(subject)
    for reason, subjects in by_reason.items():
        yield f"{heading}: {reason}."
        yield from (f"  {subject}" for subject in subjects[:_MAX_SUBJECTS_PER_GROUP])
        if len(subjects) > _MAX_SUBJECTS_PER_GROUP:
            yield f"  and {len(subjects) - _MAX_SUBJECTS_PER_GROUP:,} more"


def _format_change(name: str, change: Change) -> str:
    subject = f"{name}: {'.'.join(change.key_path)}"
    ours, theirs = change.ours, change.theirs
    if change.key_path == ("sample",):
        is_replaced = change.kind == "changed"
        return f"~ {subject} replaced" if is_replaced else f"! {subject} kept; the document has a new one"
    if isinstance(ours, str) and isinstance(theirs, str):
        start = len(os.path.commonprefix([ours, theirs])) - 20  # noqa: RUF071 (These are not paths.)
        if start > 10:  # Otherwise truncation in `_format_value` could hide the difference.
            ours, theirs = f"...{ours[start:]}", f"...{theirs[start:]}"
    if change.kind == "kept":
        return f"! {subject}: kept {_format_value(ours)}; the document has {_format_value(theirs)}"
    if ours is MISSING or theirs is MISSING:
        return f"+ {subject}: {_format_value(theirs)}" if ours is MISSING else f"- {subject}"
    return f"~ {subject}: {_format_value(ours)} -> {_format_value(theirs)}"


def _format_value(value: Any) -> str:
    text = "nothing" if value is MISSING else orjson.dumps(value).decode()
    return text if len(text) <= _MAX_VALUE_LENGTH else f"{text[:_MAX_VALUE_LENGTH]}..."

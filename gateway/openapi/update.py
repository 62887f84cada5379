"""Plan `--update`: match tools to operations, merge them, add new tools and render the files."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from gateway.common.errors import ConfigError
from gateway.common.files import FileReader
from gateway.common.model import validate_model
from gateway.openapi import output
from gateway.openapi.editor import CatalogEditor
from gateway.openapi.files import create_file_error
from gateway.openapi.importer import Importer
from gateway.openapi.merge import MISSING, Change, align_argument_names, has_row_paths, merge_tool_entry
from gateway.openapi.operations import Operation
from gateway.openapi.options import ImportOptions
from gateway.openapi.output import CATALOG_FILE, ImportedTool
from gateway.openapi.paths import encode_path
from gateway.openapi.record import RECORD_FILE, ImportRecord, RecordedTool, hash_sample, read_record
from gateway.openapi.source import Json, UnsupportedError, as_dict, as_list
from gateway.openapi.text import make_unique_name
from gateway.tools.spec import PLACEHOLDER, CatalogFile


@dataclass
class UpdateSummary:
    added: list[ImportedTool] = field(default_factory=list)
    changes: dict[str, list[Change]] = field(default_factory=dict)
    """By tool name."""
    notes: list[tuple[str, str]] = field(default_factory=list)
    """(tool name, note) for each note that the last import did not produce."""
    skipped: dict[str, str] = field(default_factory=dict)
    """The reason, by tool name, for each tool that could not be updated."""
    not_added: list[str] = field(default_factory=list)
    """The names of selected operations that have no tool and are added only by --add."""
    left_out: dict[str, str] = field(default_factory=dict)


class CatalogUpdate:
    """A pending update. The constructor raises ConfigError without an editable catalog and its record."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        if not (directory / CATALOG_FILE).exists():
            raise create_file_error(directory / CATALOG_FILE, "no such file. Import without --update first.")
        self.record = read_record(directory)
        self.original_content = FileReader().read(directory / CATALOG_FILE)
        self._editor = CatalogEditor(directory / CATALOG_FILE, self.original_content)
        document = self._editor.document
        if not validate_model(CatalogFile, document, document.data):
            raise ConfigError(*document.problems)
        self._entries: list[Json] = document.data["tools"]
        self._new_records = dict(self.record.tools)
        self._samples: dict[Path, bytes] = {}
        self.summary = UpdateSummary()

    def match_operations(self, operations: Sequence[Operation]) -> list[Operation | None]:
        """Return each tool's operation, matched by method and path because names can be reassigned."""
        index = _OperationIndex(operations)
        return [self._find_operation(entry, index) for entry in self._entries]

    def merge_tools(
        self, importer: Importer, matches: Iterable[Operation | None], requested_names: Collection[str]
    ) -> None:
        """Merge each tool with its operation, and restore missing arguments for `requested_names`."""
        for tool_index, operation in enumerate(matches):
            ours = self._entries[tool_index]
            if operation is None:
                reason = "the document has no such operation; delete the tool if the API has none"
                self.summary.skipped[ours["name"]] = reason
                continue
            try:
                renamed_operation = replace(operation, name=ours["name"])
                tool = importer.import_operation(renamed_operation, as_list(ours["scope"]))
                self._merge_tool(tool_index, tool, operation.name in requested_names)
            except UnsupportedError as error:
                self.summary.skipped[ours["name"]] = str(error)

    def add_tools(
        self,
        importer: Importer,
        operations: Sequence[Operation],
        requested_names: Collection[str],
        add_new: bool,
    ) -> None:
        """Add tools for `operations`. A previously recorded one is added only if in `requested_names`."""
        index = _OperationIndex(operations)
        sample_names = (Path(entry["sample"]["file"]).stem for entry in self._entries)
        catalog_names = {*sample_names, *(entry["name"] for entry in self._entries)}
        matches = {name: index.find(tool.operation, name) for name, tool in self.record.tools.items()}
        recorded_names = {match.name: name for name, match in matches.items() if match}
        reserved_names = {*catalog_names, *self.record.tools}
        for operation in operations:
            name = recorded_names.get(operation.name)
            if name is None or name in catalog_names:
                name = make_unique_name(operation.name, reserved_names)
            try:
                tool = importer.import_operation(replace(operation, name=name))
                rendered_tool = output.render_tool(tool)
            except UnsupportedError as error:
                self.summary.left_out[str(operation)] = str(error)
                continue
            reserved_names.add(name)
            is_new = operation.name not in recorded_names and operation.name not in self.record.tools
            if operation.name in requested_names or (add_new and is_new):
                self._editor.append_tool(tool.entry, rendered_tool)
                self.summary.added.append(tool)
                if not (self._directory / tool.sample_path).exists() or self._is_sample_unmodified(tool):
                    self._samples[tool.sample_path] = tool.sample
            else:
                self.summary.not_added.append(operation.name)
            self._new_records[name] = RecordedTool.from_tool(tool)

    def render_files(self, options: ImportOptions) -> dict[Path, bytes]:
        """Return each file's content by relative path, in write order."""
        imported = {tool.operation for tool in self.summary.added}
        catalog = self._editor.render(
            lambda text: output.update_left_out_comments(text, self.summary.left_out, imported)
        )
        record = ImportRecord(options=options, tools=self._new_records)
        return self._samples | {Path(CATALOG_FILE): catalog, Path(RECORD_FILE): record.serialize()}

    def _find_recorded_tool(self, entry: Json) -> RecordedTool | None:
        """Find the record of `entry` by route, or else by name. The operator may have edited either."""
        route = _normalize_route(_format_method_and_path(entry))
        same_name = self.record.tools.get(entry["name"])
        for tool in filter(None, (same_name, *self.record.tools.values())):
            if _normalize_route(tool.operation) == route:
                return tool
        return same_name if same_name and same_name.operation.split()[0] == route.split()[0] else None

    def _find_operation(self, entry: Json, index: "_OperationIndex") -> Operation | None:
        method_and_path, recorded = _format_method_and_path(entry), self._find_recorded_tool(entry)
        operation = index.find(method_and_path, entry["name"])
        if not recorded:
            return operation
        # An edited path is another operation's path, or the recorded path with a placeholder filled in.
        is_edited = _normalize_route(method_and_path) != _normalize_route(recorded.operation)
        return operation if operation and is_edited else index.find(recorded.operation, entry["name"])

    def _merge_tool(self, tool_index: int, tool: ImportedTool, should_restore_arguments: bool) -> None:
        ours = self._entries[tool_index]
        recorded = self._find_recorded_tool(ours)
        theirs = align_argument_names(tool.entry, ours)
        # A manually added tool has no recorded entry, so every difference counts as an edit. It still
        # receives `other_paths`, which stops its arguments from reaching other operations.
        base = align_argument_names(recorded.entry, ours) if recorded else theirs | {"other_paths": []}
        if should_restore_arguments:
            our_arguments = as_dict(ours.get("arguments"))
            base["arguments"] = {
                name: each for name, each in base["arguments"].items() if name in our_arguments
            }
        entry, changes = merge_tool_entry(base, ours, theirs)
        sample_changes = self._merge_sample(entry, has_row_paths(ours, base), tool, recorded)
        if tool.sample_path not in self._samples:
            # `variants` describes the layout of the sample file, so it changes only with that file.
            for version in (base, theirs):
                version["sample"].pop("variants", None)
            entry, changes = merge_tool_entry(base, ours, theirs)
        if entry != ours:
            self._editor.replace_tool(tool_index, entry)
        changes += sample_changes
        previous_notes = recorded.notes if recorded else ()
        self.summary.notes += [(tool.name, note) for note in tool.notes if note not in previous_notes]
        if changes:
            self.summary.changes[tool.name] = changes
        self._new_records[tool.name] = RecordedTool.from_tool(tool)

    def _merge_sample(
        self, entry: Json, is_pinned: bool, tool: ImportedTool, recorded: RecordedTool | None
    ) -> list[Change]:
        if not recorded or recorded.sample_hash == hash_sample(tool.sample):
            return []
        is_same_layout = all(entry.get(key) == tool.entry.get(key) for key in ("sample", "rows"))
        if variants := entry["sample"].get("variants"):
            is_same_layout &= variants["argument"] in entry.get("arguments", ())
        if is_pinned or not is_same_layout or not self._is_sample_unmodified(tool):
            return [Change("kept", ("sample",), MISSING, MISSING)]
        self._samples[tool.sample_path] = tool.sample
        return [Change("changed", ("sample",), MISSING, MISSING)]

    def _is_sample_unmodified(self, tool: ImportedTool) -> bool:
        path, recorded = self._directory / tool.sample_path, self.record.tools.get(tool.name)
        sample_hash = hash_sample(FileReader().read(path)) if path.is_file() else None
        return recorded is not None and recorded.sample_hash == sample_hash


class _OperationIndex:
    def __init__(self, operations: Iterable[Operation]) -> None:
        self._by_route: dict[str, list[Operation]] = defaultdict(list)
        for operation in operations:
            self._by_route[_normalize_route(str(operation))].append(operation)

    def find(self, method_and_path: str, name: str) -> Operation | None:
        """Return the operation at `method_and_path`. `name` only breaks ties between equal routes."""
        candidates = self._by_route[_normalize_route(method_and_path)]
        exact = [each for each in candidates if str(each) == method_and_path]
        same_name = [each for each in candidates if each.name == name]
        return next((matches[0] for matches in (exact, same_name, candidates) if len(matches) == 1), None)


def _format_method_and_path(entry: Json) -> str:
    return f"{str(entry.get('method', 'GET')).upper()} {entry['path']}"


def _normalize_route(operation: str) -> str:
    method, _, path = operation.partition(" ")
    return f"{method} {PLACEHOLDER.sub('{}', encode_path(path.partition('#')[0]))}"

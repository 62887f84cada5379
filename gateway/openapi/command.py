"""The two modes of `import-openapi`: create a catalog, or update one. Both raise ConfigError."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gateway.common.errors import ConfigError, Problem
from gateway.common.files import FileReader
from gateway.config.tools import Catalog, CatalogReader
from gateway.openapi import output, report
from gateway.openapi.importer import Importer, find_most_common_server
from gateway.openapi.operations import read_operations
from gateway.openapi.options import ImportOptions
from gateway.openapi.output import CATALOG_FILE, SAMPLES_DIRECTORY
from gateway.openapi.record import RECORD_FILE, ImportRecord, RecordedTool
from gateway.openapi.source import OpenApiDocument, UnsupportedError
from gateway.openapi.update import CatalogUpdate
from gateway.upstream.config import ApiLimits


@dataclass(frozen=True)
class ImportCommand:
    source: OpenApiDocument
    directory: Path
    options: ImportOptions
    dry_run: bool
    print_lines: Callable[[Iterable[str]], None]
    track_progress: Callable[[Sequence[Any]], Iterable[Any]]
    """Wraps a sequence in a progress bar."""

    def create_catalog(self, overwrite: bool) -> None:
        operations, left_out = read_operations(self.source)
        self.options.check_patterns(self.source, operations, ())
        options = self.options.apply_defaults(ImportOptions(path=("*",)))
        selected = list(filter(options.is_selected, operations))
        eligible = [each for each in selected if options.writes or each.method == "GET"]
        importer = Importer(self.source, operations, options, find_most_common_server(eligible))
        tools, entries = [], []
        for operation in self.track_progress(eligible):
            try:
                entries.append(output.render_tool(tool := importer.import_operation(operation)))
                tools.append(tool)
            except UnsupportedError as error:
                left_out[str(operation)] = str(error)

        self.print_lines(report.format_findings(tools, left_out))
        if skipped_count := len(selected) - len(eligible):
            self.print_lines([f"Non-GET operations skipped: {skipped_count:,}. Add --writes to import them."])
        if not tools:
            raise self.source.create_error("no operation could be imported, so nothing was written.")
        recorded_tools = {tool.name: RecordedTool.from_tool(tool) for tool in tools}
        files = {tool.sample_path: tool.sample for tool in tools} | {
            Path(CATALOG_FILE): output.render_catalog(self.source.path.name, entries, left_out),
            Path(RECORD_FILE): ImportRecord(options=options, tools=recorded_tools).serialize(),
        }
        if not overwrite:
            output.reject_existing_files(self.directory, files)
        catalog = self._load_and_write(files)
        self.print_lines([report.format_import_summary(self.directory, len(tools), self.dry_run)])
        if left_out or any(tool.notes for tool in tools):
            self.print_lines(["Its comments list every note and everything that was left out."])
        self.print_lines(report.format_catalog_warnings(catalog))
        if not self.dry_run:
            api_keys = importer.security.find_api_keys(each for each in eligible if str(each) not in left_out)
            base_url, headers = importer.base_url, options.fixed_header
            self.print_lines(report.format_next_steps(self.directory, base_url, api_keys, headers))

    def update_catalog(self, add_patterns: Sequence[str]) -> None:
        update = CatalogUpdate(self.directory)
        operations, update.summary.left_out = read_operations(self.source)
        self.options.check_patterns(self.source, operations, add_patterns)
        options = self.options.apply_defaults(update.record.options)
        requested = filter(ImportOptions(operation=tuple(add_patterns)).is_selected, operations)
        requested_names = {each.name for each in requested}

        matches = update.match_operations(operations)
        present = {each.name: each for each in matches if each}
        if not present:
            path = self.directory / CATALOG_FILE
            raise self.source.create_error(f"it has none of the operations in {path}. Nothing was written.")
        importer = Importer(self.source, operations, options, find_most_common_server(present.values()))
        update.merge_tools(importer, self.track_progress(matches), requested_names)
        # A record may have no selectors. Missing operations are then listed, but added only by --add.
        selected = {each.name for each in operations if options.is_selected(each) or not options.selectors}
        missing_names = (selected | requested_names) - present.keys()
        missing = [each for each in operations if each.name in missing_names]
        eligible = [each for each in missing if options.writes or each.method == "GET"]
        update.add_tools(importer, eligible, requested_names, add_new=bool(options.selectors))

        catalog = self._load_and_write(update.render_files(options), update.original_content)
        summary = update.summary
        self.print_lines(report.format_findings(summary.added, summary.left_out))
        self.print_lines(report.format_changes(summary))
        if any(each.name in requested_names for each in missing if each not in eligible):
            self.print_lines(["Non-GET operations were skipped. Add --writes to import them."])
        self.print_lines([report.format_update_summary(self.directory, summary, len(catalog), self.dry_run)])
        self.print_lines(report.format_catalog_warnings(catalog))

    def _load_and_write(self, files: dict[Path, bytes], original: bytes | None = None) -> Catalog:
        """Load `files` as the gateway would, then write them. Raise ConfigError if they are invalid."""
        file_reader = FileReader({self.directory / path: content for path, content in files.items()})
        reader = CatalogReader(file_reader, self.directory / SAMPLES_DIRECTORY)
        path = self.directory / CATALOG_FILE
        try:
            catalog = reader.read([path], ApiLimits().result_bytes)
        except ConfigError as error:
            message = "the gateway would refuse the result for the reasons above, so nothing was written."
            raise ConfigError(*error.problems, Problem(path, None, message)) from None
        if not self.dry_run:
            output.write_files(self.directory, files, original)
        return catalog

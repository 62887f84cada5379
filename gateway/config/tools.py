"""Reads the catalog files and their fixtures into tools and samples."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gateway.common.document import Document, Location
from gateway.common.errors import ConfigError, Problem
from gateway.common.files import FileReader
from gateway.common.model import validate_model
from gateway.samples.fixtures import (
    collect_row_paths,
    extract_fixture_bodies,
    list_envelope_paths,
    parse_fixture,
)
from gateway.samples.source import SampleSource
from gateway.tools.catalog import Tool
from gateway.tools.checks import check_tool_spec
from gateway.tools.routes import build_route_table
from gateway.tools.spec import CatalogFile, ToolSpec


class Catalog(dict[str, Tool]):
    """The tools by name, with their samples."""

    def __init__(self, tools: dict[str, Tool], samples: dict[str, SampleSource], row_paths: set[str]) -> None:
        super().__init__(tools)
        self.samples = samples
        self.row_paths = row_paths
        """The known dotted field paths of all tools' rows."""

    @property
    def read_scopes(self) -> list[str]:
        """The scopes that the first authorization requests. A write tool's scope is requested on demand."""
        return sorted({scope for tool in self.values() if not tool.is_write for scope in tool.scopes})


class CatalogReader:
    def __init__(self, files: FileReader, samples_directory: Path, *reserved_headers: str) -> None:
        """`reserved_headers` are set by the gateway, so no tool argument may set them."""
        self._files = files
        self._samples_directory = samples_directory
        self._reserved_headers = reserved_headers
        self._fixtures: dict[Path, Any] = {}
        self._specs: dict[str, ToolSpec] = {}
        self._sources: dict[str, SampleSource] = {}
        self._row_paths: dict[str, set[str]] = {}
        self._envelope_paths: dict[str, set[str]] = {}
        self._catalog_files: dict[str, CatalogFile] = {}
        self._problems: list[Problem] = []

    def read(self, paths: Sequence[Path], result_bytes: int) -> Catalog:
        """Read the catalog files at `paths` and their fixtures. Raise ConfigError with all problems."""
        for path in paths:
            try:
                document = Document(path, self._files.read(path))
            except ConfigError as error:
                self._problems += error.problems
                continue
            specs, file = _parse_catalog(document)
            for index, spec in specs:
                self._catalog_files[spec.name] = file
                self._add_tool(spec, document, ("tools", index))
            self._problems += document.problems
        if not self._specs and not self._problems:
            message = "the catalog has no tools. Declare one, or write some with `import-openapi`."
            self._problems += [Problem(path, None, message) for path in paths]
        if self._problems:
            raise ConfigError(*self._problems)
        routes = build_route_table(self._specs.values())
        tools = {
            name: Tool(
                spec,
                result_bytes,
                routes,
                self._row_paths[name],
                envelope_paths=self._envelope_paths[name],
                has_envelope=self._catalog_files[name].envelope == "signalraven",
                has_integer_strings=self._catalog_files[name].large_integers == "string",
                has_row_list=self._sources[name].has_row_list,
            )
            for name, spec in self._specs.items()
        }
        return Catalog(tools, self._sources, set[str]().union(*self._row_paths.values()))

    def _add_tool(self, spec: ToolSpec, document: Document, tool_location: Location) -> None:
        def report_problem(location: Location, message: str) -> None:
            document.report_problem((*tool_location, *location), message)

        if spec.name in self._specs:
            report_problem(("name",), f"there is already a tool named {spec.name!r}. Rename one.")
        self._specs[spec.name] = spec
        findings = check_tool_spec(spec, self._reserved_headers)
        for finding in findings:
            report_problem(*finding)
        path = self._samples_directory / spec.sample.file
        try:
            if path not in self._fixtures:
                self._fixtures[path] = parse_fixture(path, self._files.read(path))
        except ConfigError as error:
            for problem in error.problems:
                if problem.line:
                    self._problems.append(problem)
                else:
                    report_problem(("sample", "file"), str(problem))
            return
        if not findings:
            has_envelope = self._catalog_files[spec.name].envelope == "signalraven"
            bodies = extract_fixture_bodies(
                spec, self._fixtures[path], report_problem, has_envelope=has_envelope
            )
            self._row_paths[spec.name] = collect_row_paths(spec, bodies, report_problem)
            self._envelope_paths[spec.name] = list_envelope_paths(spec, bodies)
            self._sources[spec.name] = SampleSource(spec, bodies)


def _parse_catalog(document: Document) -> tuple[list[tuple[int, ToolSpec]], CatalogFile]:
    """Return the valid tools with their indexes, and the file, for its settings.

    If the file is invalid, each tool is validated separately, so that the problems of all tools are reported.
    """
    if file := validate_model(CatalogFile, document, document.data):
        return list(enumerate(file.tools)), file
    raw_tools = document.data.get("tools") if isinstance(document.data, dict) else None
    tools = enumerate(raw_tools) if isinstance(raw_tools, list) else ()
    return [
        (index, spec)
        for index, tool in tools
        if (spec := validate_model(ToolSpec, document, tool, ("tools", index)))
    ], CatalogFile(tools=())

"""Run `import-openapi` in process, and read its output files."""

import json
from dataclasses import dataclass
from pathlib import Path

from typer.testing import CliRunner

from gateway.cli import app
from gateway.common.document import Document


@dataclass
class ImportResult:
    exit_code: int
    output: str
    directory: Path

    @property
    def tools(self):
        assert self.exit_code == 0, self.output
        path = self.directory / "tools.yaml"
        return {tool["name"]: tool for tool in Document(path, path.read_bytes()).data["tools"]}

    @property
    def tool(self):
        [tool] = self.tools.values()
        return tool

    @property
    def fixture(self):
        return json.loads((self.directory / "sample_data" / self.tool["sample"]["file"]).read_bytes())

    @property
    def config(self):
        """The gateway.yaml keys that point at the imported files."""
        return {"tools": str(self.directory / "tools.yaml"), "samples": str(self.directory / "sample_data")}


def run_cli(*arguments):
    return CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False)


def import_document(spec, output_directory, *options):
    result = run_cli("import-openapi", spec, "--out", output_directory, *options)
    return ImportResult(result.exit_code, result.output, output_directory)

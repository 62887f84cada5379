import json
from pathlib import Path

import pytest

from tests.openapi.cli_runner import import_document
from tests.openapi.shop import ImportedCatalog


@pytest.fixture
def run_import(tmp_path):
    """A function that imports a document given as a dict, as file bytes, or as a Path."""

    def run_import(spec, *options, file_name="api.json"):
        if not isinstance(spec, Path):
            (tmp_path / file_name).write_bytes(spec if isinstance(spec, bytes) else json.dumps(spec).encode())
            spec = tmp_path / file_name
        return import_document(spec, tmp_path / "imported", *options)

    return run_import


@pytest.fixture
def catalog(tmp_path):
    """The catalog that `run_import` writes."""
    return ImportedCatalog(tmp_path / "imported")

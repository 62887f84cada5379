import json
import re

import jsonschema_rs
import pytest

from gateway.common.document import Document
from scripts.editor_schemas import MODELS, generate_schema
from tests.harness import ROOT, deep_merge

CONFIG_DIRECTORY = ROOT / "config"


def read_schema(name):
    return json.loads((CONFIG_DIRECTORY / "schemas" / f"{name}.json").read_text())


def read_shipped_file(name):
    return Document(CONFIG_DIRECTORY / name, (CONFIG_DIRECTORY / name).read_bytes()).data


@pytest.mark.parametrize("name", MODELS)
def test_the_schemas_are_current(name):
    assert read_schema(name) == json.loads(generate_schema(name)), "Run `make schemas`."


@pytest.mark.parametrize("path", sorted(CONFIG_DIRECTORY.glob("*.yaml")), ids=lambda path: path.name)
def test_each_shipped_file_is_valid_against_its_declared_schema(path):
    match = re.match(r"# yaml-language-server: \$schema=schemas/(\w+)\.json\n", path.read_text())
    jsonschema_rs.validate(read_schema(match[1]), read_shipped_file(path.name))


def test_attribute_docstrings_become_descriptions():
    assert "last day" in read_schema("policy")["$defs"]["Entry"]["properties"]["expires"]["description"]
    assert "SQLite" in read_schema("gateway")["properties"]["state"]["description"]


@pytest.mark.parametrize(
    ("name", "changes", "is_valid"),
    [
        ("gateway", {"workers": "${WORKERS:-2}", "auth": {"accept_empty_audience": "${EMPTY}"}}, True),
        ("gateway", {"upstream": {"credential": {"type": "${TYPE}"}}}, True),
        ("gateway", {"workers": "many"}, False),
        ("gateway", {"auth": {"isuer": "https://a.example"}}, False),
        ("policy", {"clients": [{"id": "a", "state": "approved", "scopes": "read:icp"}]}, True),
        ("policy", {"clients": [{"id": "a", "state": "aproved"}]}, False),
        ("policy", {"clients": [{"state": "approved"}]}, False),
        ("policy", {"version": 2}, False),
        ("tools", {"tools": [{"name": "a"}]}, False),
    ],
)
def test_a_schema_accepts_valid_and_rejects_invalid_files(name, changes, is_valid):
    assert (
        jsonschema_rs.is_valid(read_schema(name), deep_merge(read_shipped_file(f"{name}.yaml"), changes))
        == is_valid
    )

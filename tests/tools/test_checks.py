"""Catalog keys that are valid alone, but not with the tool's other keys."""

import pytest

from gateway.tools.checks import check_tool_spec
from gateway.tools.spec import ToolSpec
from tests.tools.catalogs import make_tool

DEFAULTED = {"schema": {"type": "string", "default": "x"}, "send_default": True}
CURSORS = {"a": {}, "b": {}}


@pytest.mark.parametrize(
    ("tool", "invalid_key"),
    [
        (make_tool({"a": DEFAULTED}), None),
        (make_tool({"a": DEFAULTED | {"required": True}}), "send_default"),
        (make_tool({"a": DEFAULTED}, path="/t/{a}"), "send_default"),
        (make_tool({"a": DEFAULTED | {"schema": {"type": "integer", "default": "x"}}}), "send_default"),
        (make_tool(CURSORS, paging={"cursor": "a", "uncertain": True}), None),
        (make_tool(CURSORS, paging={"cursor": "a"}), "paging"),
        (make_tool(CURSORS, paging={"before": "b"}), "before"),
        (make_tool(CURSORS, paging={"cursor": "a", "last_row": "id", "before": "c"}), "before"),
        (make_tool(CURSORS, paging={"cursor": "a", "last_row": "id", "by_value": True}), "by_value"),
        (make_tool(reply="image", fields=["id"]), "fields"),
        (make_tool(reply="text", success={"ok": True}), "success"),
    ],
)
def test_inconsistent_key_is_reported(tool, invalid_key):
    findings = check_tool_spec(ToolSpec.model_validate(tool), ())
    assert [location[-1] for location, _ in findings] == ([invalid_key] if invalid_key else [])

"""Checks that the rows of a live result have the fields that the catalog declares."""

from typing import Any

from gateway.doctor.findings import Finding, quote_value
from gateway.policy.decision import Live
from gateway.tools.catalog import Tool
from gateway.tools.drift import detect_drift

_FIX = "Compare the API's response with this tool in the catalog, and correct the tool and any `hide` paths."


def check_rows(decision: Live, tool: Tool, result: dict[str, Any]) -> Finding:
    """Report unknown fields by count, not by name, because a key can be customer data."""
    drift = detect_drift(tool, result, decision.restrictions.hide, is_tool_result=True)
    if not drift.missing:
        return Finding("rows", "ok", f"No row from {tool.name} lacks a field that the catalog names.")
    message = f"The rows from {tool.name} lack {quote_value(' '.join(drift.missing))}."
    if not drift.is_likely_rename:
        return Finding("rows", "warn", message, f"{_FIX} Skip this if the API omits empty fields.")
    message += f" Fields that the catalog lacks: {len(drift.unknown)}. The API may have renamed something."
    return Finding("rows", "warn", message, _FIX)

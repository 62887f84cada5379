"""Reads and builds policy entries as parsed from YAML, so that a file with errors can still be edited."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from pydantic import ValidationError

from gateway.approvals.terms import Terms
from gateway.common.jsontext import get_by_path
from gateway.policy.model import Entry
from gateway.policy.restrictions import RESTRICTION_FIELDS

RawItem = Mapping[str, Any]
"""An entry or a test as parsed from YAML, which may be invalid."""

SELECTOR_KEYS = ("connector", "id", "id_pattern", "redirect_uris", "claims", "only_for")
RESTRICTION_KEYS = frozenset(field.entry_path[0] for field in RESTRICTION_FIELDS.values())


def parse_outlines(items: Mapping[int, RawItem]) -> dict[int, Entry]:
    """Return each entry's connector, selector, state and name, by index, whatever other errors it has."""
    outlines = {}
    for index, item in items.items():
        values = {key: item[key] for key in SELECTOR_KEYS if key in item}
        state = get_normalized_value(item, "state")
        with suppress(ValidationError):
            entry = Entry.model_validate({**values, "state": "denied"})
            name = item["name"] if isinstance(item.get("name"), str) else None
            has_state = state in ("approved", "denied") or entry.selector.kind == "connector"
            outlines[index] = entry.model_copy(
                update={"state": state if has_state else "pending", "name": name}
            )
    return outlines


def get_normalized_value(item: RawItem, key: str) -> str:
    """Return `item[key]` stripped and in lower case, as `CaseInsensitive` parses it."""
    return str(item.get(key)).strip().lower()


def build_entry_values(entry: RawItem, terms: Mapping[str, Any]) -> dict[str, Any]:
    """Return the keys to write. Several restrictions may share one mapping, as the rates do."""
    values: dict[str, Any] = {}
    for name, value in terms.items():
        key, *nested_keys = RESTRICTION_FIELDS[name].entry_path if name in RESTRICTION_FIELDS else (name,)
        if nested_keys:
            old_mapping = values.get(key, entry.get(key))
            merged = (old_mapping if isinstance(old_mapping, dict) else {}) | {nested_keys[0]: value}
            values[key] = {
                nested_key: nested_value for nested_key, nested_value in merged.items() if nested_value
            } or None
        else:
            values[key] = value
    return values


def describe_restriction_changes(entry: RawItem, terms: Terms) -> Iterator[str]:
    for key, old_value in _get_restrictions(entry).items():
        if (new_value := terms.get(key, old_value)) is None:
            yield f"Lifted {key}, which was {_format_restriction_value(old_value)}."
        elif (new_text := _format_restriction_value(new_value)) != _format_restriction_value(old_value):
            yield f"Changed {key} from {_format_restriction_value(old_value)} to {new_text}."


def describe_removed_restrictions(entry: RawItem) -> Iterator[str]:
    for key, value in _get_restrictions(entry).items():
        yield f"Removed with its entry: {key}: {_format_restriction_value(value)}."


def _get_restrictions(entry: RawItem) -> dict[str, Any]:
    values = {
        name: get_by_path(entry, ".".join(field.entry_path)) for name, field in RESTRICTION_FIELDS.items()
    }
    return {name: value for name, value in values.items() if value is not None}


def _format_restriction_value(value: Any) -> str:
    return ", ".join(map(str, value if isinstance(value, list) else [value])) or "none"

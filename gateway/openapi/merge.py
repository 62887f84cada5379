"""Three-way merge of one tool entry.

`base` is the entry as last imported, `ours` the entry in the catalog, and `theirs` the entry from the new
document. `ours` wins every conflict. A tool's name, method, path and scope never change.
"""

from dataclasses import dataclass
from typing import Any, Literal

from gateway.openapi.source import Json, as_dict, as_list
from gateway.openapi.text import make_unique_name
from gateway.tools.spec import PLACEHOLDER, get_default_location

MISSING: Any = object()

_IMMUTABLE_KEYS = ("name", "method", "path")
_LOCATION_KEYS = ("in", "name")
_EMPTY_SECTIONS: Json = {"arguments": {}, "paging": {}}
_PAGING_ARGUMENTS = ("limit", "offset", "page", "cursor", "before")

KeyPath = tuple[str, ...]


@dataclass(frozen=True)
class Change:
    """A difference at `key_path`: "changed" if `theirs` was applied, "kept" if `ours` was retained."""

    kind: Literal["changed", "kept"]
    key_path: KeyPath
    ours: Any
    theirs: Any


def align_argument_names(entry: Json, ours: Json) -> Json:
    """Return `entry` with its arguments named as in `ours`, so that renamed arguments can be compared.

    Path arguments are matched by position, because a document may rename a placeholder.
    """
    placeholders = [PLACEHOLDER.findall(version["path"]) for version in (entry, ours)]
    is_same_count = len(placeholders[0]) == len(placeholders[1])
    placeholder_renames = dict(zip(*placeholders, strict=True)) if is_same_count else {}
    our_arguments = as_dict(ours.get("arguments"))
    our_names_by_identity = {_get_argument_identity(ours, name): name for name in our_arguments}
    renames, arguments = {}, {}
    for name, argument in as_dict(entry.get("arguments")).items():
        location, wire_name = _get_argument_identity(entry, name)
        wire_name = placeholder_renames.get(wire_name, wire_name) if location == "path" else wire_name
        if our_name := our_names_by_identity.get((location, wire_name)):
            renames[name] = our_name
            definition = {key: value for key, value in argument.items() if key not in _LOCATION_KEYS}
            placement = {
                key: value for key, value in our_arguments[our_name].items() if key in _LOCATION_KEYS
            }
            arguments[our_name] = definition | placement
        elif location != "path":  # Otherwise the operator replaced the placeholder with a literal value.
            renames[name] = unique_name = make_unique_name(name, {*our_arguments, *arguments})
            arguments[unique_name] = argument if unique_name == name else {"name": name} | argument
    # The path in `ours` never changes, so each of its placeholders must keep its argument.
    for (location, _), name in our_names_by_identity.items():
        if location == "path":
            arguments.setdefault(name, our_arguments[name])
    paging = as_dict(entry.get("paging"))
    paging = {key: renames[value] if key in _PAGING_ARGUMENTS else value for key, value in paging.items()}
    sample = entry["sample"] | {"file": ours["sample"]["file"]}
    return entry | {"arguments": arguments, "paging": paging, "sample": sample}


def has_row_paths(ours: Json, base: Json) -> bool:
    """Return whether `ours` has edits that a change to `rows` or the sample could invalidate."""
    has_own_variants = ours["sample"].get("variants") not in (None, base["sample"].get("variants"))
    return "fields" in ours or "filters" in ours["sample"] or has_own_variants


def merge_tool_entry(base: Json, ours: Json, theirs: Json) -> tuple[Json, list[Change]]:
    """Return the merged entry and its changes. Apply `align_argument_names` to `base` and `theirs` first."""
    changes: list[Change] = []
    pinned_keys = ("rows", "reply", "returns") if has_row_paths(ours, base) else ()
    result = _EMPTY_SECTIONS | ours
    for key in dict.fromkeys([*theirs, *base]):
        base_value, our_value, their_value = (version.get(key, MISSING) for version in (base, result, theirs))
        if key == "scope" or key in pinned_keys:
            if not any(_is_equivalent(key, value, their_value) for value in (base_value, our_value)):
                changes.append(Change("kept", (key,), our_value, their_value))
        elif key == "other_paths":  # These only restrict calls, so never remove one.
            paths = as_list(ours.get(key))
            if added := [path for path in theirs.get(key, ()) if path not in (*paths, *base.get(key, ()))]:
                result[key] = [*paths, *added]
                changes.append(Change("changed", (key,), MISSING, added))
        elif key not in _IMMUTABLE_KEYS:
            result[key] = _merge_value(base_value, our_value, their_value, (key,), changes)
    paging_arguments = filter(None, map(as_dict(result["paging"]).get, _PAGING_ARGUMENTS))
    if any(name not in result["arguments"] for name in paging_arguments):
        result["paging"] = {}
        changes = [change for change in changes if change.key_path != ("paging",)]
        if ours.get("paging"):
            changes.append(Change("changed", ("paging",), ours["paging"], MISSING))
    omitted_keys = [key for key in _EMPTY_SECTIONS if not result[key] and ours.get(key) != {}]
    entry = {key: value for key, value in result.items() if value is not MISSING and key not in omitted_keys}
    return entry, changes


def _is_equivalent(key: str, first: Any, second: Any) -> bool:
    return set(as_list(first)) == set(as_list(second)) if key == "scope" else bool(first == second)


def _merge_value(base: Any, ours: Any, theirs: Any, key_path: KeyPath, changes: list[Change]) -> Any:
    if theirs in (base, ours):
        return ours
    # The keys of `paging` depend on each other, so it is merged as one value.
    if key_path != ("paging",) and all(isinstance(version, dict) for version in (base, ours, theirs)):
        values = {}
        for key in dict.fromkeys([*ours, *theirs]):
            base_value, our_value, their_value = (each.get(key, MISSING) for each in (base, ours, theirs))
            values[key] = _merge_value(base_value, our_value, their_value, (*key_path, key), changes)
        return {key: value for key, value in values.items() if value is not MISSING}
    changes.append(Change("changed" if ours == base else "kept", key_path, ours, theirs))
    return theirs if ours == base else ours


def _get_argument_identity(entry: Json, name: str) -> tuple[str, str]:
    """Return the request location and normalized wire name of the argument `name`."""
    argument = entry["arguments"][name]
    wire_name = argument.get("name") or name
    default_location = get_default_location(str(entry.get("method", "GET")).upper(), entry["path"], wire_name)
    location = str(argument.get("in") or default_location).lower()
    if location == "whole_body":
        return location, ""
    return location, wire_name.lower() if location == "header" else wire_name

"""Parses a tool's fixture, and validates it against the tool's spec."""

import json
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from gateway.common import jsontext
from gateway.common.document import MAX_DEPTH, Document, Location
from gateway.common.errors import ConfigError, Problem, suggest_choice
from gateway.tools.fields import get_rows, iter_field_paths, iter_path_prefixes
from gateway.tools.images import detect_image_type
from gateway.tools.query_values import collect_values, parse_instant
from gateway.tools.spec import WHOLE_BODY, ToolSpec

ErrorReporter = Callable[[Location, str], None]


class _DuplicateKeyError(Exception):
    pass


def _reject_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        raise _DuplicateKeyError
    return members


def parse_fixture(path: Path, content: bytes) -> Any:
    """Parse `content` with the standard library, which reports line numbers. Raise ConfigError if invalid."""

    def reject_constant(name: str) -> None:
        line = content.count(b"\n", 0, content.find(name.encode())) + 1
        raise ConfigError(Problem(path, line, f"{name} is not JSON. Write a number or null."))

    try:
        value = json.loads(content, object_pairs_hook=_reject_duplicate_keys, parse_constant=reject_constant)
        if jsontext.exceeds_limits(value, MAX_DEPTH):
            raise RecursionError
        return jsontext.decode(jsontext.VALUE_DECODER, json.dumps(value).encode())
    except _DuplicateKeyError:
        # JSON is valid YAML, and the YAML parser reports the line of a duplicate key.
        problems = []
        with suppress(ConfigError):
            problems = Document(path, content).problems
        raise ConfigError(*problems or [Problem(path, None, "a key appears twice. Keep one.")]) from None
    except json.JSONDecodeError as error:
        line, message = error.lineno, f"not valid JSON: {error.msg}. Look for a stray comma or comment."
    except UnicodeDecodeError as error:
        line, message = content.count(b"\n", 0, error.start) + 1, "not UTF-8. Save it as UTF-8."
    except RecursionError:
        line, message = 0, f"nested more than {MAX_DEPTH} levels deep. Flatten it."
    except ValueError:
        line, message = 0, "holds a number that is out of range. Write it as text."
    raise ConfigError(Problem(path, line, message))


def extract_fixture_bodies(
    spec: ToolSpec, fixture: Any, report_error: ErrorReporter, *, has_envelope: bool
) -> dict[str, Any]:
    """Return the fixture's bodies by variant, or one body under "" if it has no variants."""
    variants, bodies = spec.sample.variants, {"": fixture}
    if variants:
        bodies = fixture if isinstance(fixture, dict) else {}
        argument = spec.arguments.get(variants.argument)
        values = argument.json_schema.get("enum", ()) if argument and not variants.fallback else ()
        for value in dict.fromkeys([variants.default, *map(jsontext.format_scalar, values)]):
            if value not in bodies:
                report_error(
                    ("sample", "variants"), f"{spec.sample.file} has no body under {value!r}. Add one."
                )
    if any(jsontext.get_by_path(body, "_meta.mode") == "live" for body in bodies.values()):
        advice = "Anyone can read samples: make sure that it is fictional, then remove `_meta`."
        report_error(("sample", "file"), f"{spec.sample.file} is marked as live data. {advice}")
    if spec.reply == "text" and not all(isinstance(body, str) for body in bodies.values()):
        report_error(
            ("sample", "file"), f"{spec.sample.file} stands for a text reply. Write one JSON string in it."
        )
    if spec.reply == "image" and not all(map(detect_image_type, bodies.values())):
        advice = "Write a PNG, JPEG, GIF or WebP image in it, as one JSON string in base64."
        report_error(("sample", "file"), f"{spec.sample.file} stands for an image reply. {advice}")
    return {
        variant: {key: value for key, value in body.items() if key != "_meta"}
        if has_envelope and isinstance(body, dict)
        else body
        for variant, body in bodies.items()
    }


def list_envelope_paths(spec: ToolSpec, bodies: dict[str, Any]) -> set[str]:
    """Return the dotted paths that the fixture's bodies have outside their rows."""
    return {
        path
        for body in bodies.values()
        if isinstance(body, dict) and spec.rows in body
        for path in iter_field_paths(body | {spec.rows: None})
    }


def collect_row_paths(spec: ToolSpec, bodies: dict[str, Any], report_error: ErrorReporter) -> set[str]:
    """Return the row paths in `bodies` and `returns`, and report references to any other path."""
    fixture_paths = {path for body in bodies.values() for path in iter_field_paths(get_rows(body, spec.rows))}
    has_explicit_rows_key = "rows" in spec.model_fields_set and spec.rows != WHOLE_BODY
    for body in bodies.values():
        if has_explicit_rows_key and isinstance(body, dict) and spec.rows not in body:
            report_error(
                ("rows",), f"{spec.sample.file} has no key {spec.rows!r}. {suggest_choice(spec.rows, body)}"
            )
    for argument, rule in spec.sample.filters.items():
        if rule.field not in fixture_paths:
            suggestion = suggest_choice(rule.field, fixture_paths)
            message = f"no row of {spec.sample.file} has {rule.field!r}. {suggestion}"
            report_error(("sample", "filters", argument), message)
    described_paths = {parent for path in spec.returns for parent in iter_path_prefixes(path)}
    known_paths = fixture_paths | described_paths
    query = spec.query
    paths_by_location: dict[tuple[str, ...], Iterable[str]] = {
        ("fields",): spec.fields,
        ("query", "id"): [query.id] if "id" in query.model_fields_set else [],
        ("query", "order"): [query.order.removeprefix("-")] if query.order else [],
        ("query", "values"): query.values,
    }
    for location, paths in paths_by_location.items():
        for path in paths:
            if path not in known_paths:
                report_error(
                    location,
                    f"neither the fixture nor `returns` has {path!r}. {suggest_choice(path, known_paths)}",
                )
    _check_date_fields(spec, bodies, fixture_paths, report_error)
    return known_paths


def _check_date_fields(
    spec: ToolSpec, bodies: dict[str, Any], fixture_paths: set[str], report_error: ErrorReporter
) -> None:
    rows = [get_rows(body, spec.rows) for body in bodies.values()]
    for path in spec.sample.dates.fields if spec.sample.dates else ():
        values = [value for value in collect_values(rows, path) if value is not None]
        if path not in fixture_paths:
            message = f"no row of {spec.sample.file} has {path!r}. {suggest_choice(path, fixture_paths)}"
        elif not all(isinstance(value, str) and parse_instant(value) for value in values):
            message = f"a value of {path!r} in {spec.sample.file} is not a date. Write ISO 8601, or null."
        else:
            continue
        report_error(("sample", "dates", "fields"), message)

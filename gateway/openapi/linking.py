"""Build a detail tool's sample from its list's rows, so that each listed id finds its own record."""

from itertools import product
from typing import Any

from gateway.common.jsontext import format_scalar, get_by_path
from gateway.openapi.source import Json
from gateway.openapi.text import to_snake_case

_MAX_LINKED_ROWS = 25


def build_detail_bodies(body: Json, rows: list[Any], placeholder: str) -> Json:
    """Return `body` with each row's values, keyed by the row's value for `placeholder`. May be empty."""
    name = to_snake_case(placeholder).rpartition("_")[2]
    records = [(None, body), *body.items()]  # The record is the body, or is wrapped in one of its keys.
    for id_path, (wrapper_key, record) in product((placeholder, name, f"metadata.{name}", "id"), records):
        bodies = {}
        for row in rows[:_MAX_LINKED_ROWS] if get_by_path(record, id_path) is not None else ():
            if type(row_id := get_by_path(row, id_path)) in (str, int) and row_id != "":
                merged = record | {key: row[key] for key in record if key in row}
                bodies[format_scalar(row_id)] = body | {wrapper_key: merged} if wrapper_key else merged
        if bodies:
            return bodies
    return {}

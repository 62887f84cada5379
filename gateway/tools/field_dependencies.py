"""Finds the arguments of a call that would reveal a hidden field.

Removing `strength` from the rows is not enough: a few calls with different values of `minStrength` would
recover every value.
"""

import re
from typing import Any

from gateway.common.jsontext import format_scalar
from gateway.tools.fields import has_path_overlap
from gateway.tools.spec import ToolSpec

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W_A-Z]+")


class FieldDependencies:
    def __init__(self, spec: ToolSpec) -> None:
        self._field_name_arguments = {
            name for name, argument in spec.arguments.items() if argument.names_fields
        }
        self._fields_by_argument = {name: set(argument.reveals) for name, argument in spec.arguments.items()}
        for name, rule in spec.sample.filters.items():
            self._fields_by_argument[name].add(rule.field)
        for name in filter(None, (spec.paging.cursor, spec.paging.before)):
            self._fields_by_argument[name].update(filter(None, (spec.paging.last_row, spec.paging.next)))
        for name in spec.arguments:
            if spec.get_location(name) == "query":
                self._fields_by_argument[name].update((name, spec.get_wire_name(name)))

    def find_revealing_argument(self, arguments: dict[str, Any], hide: frozenset[str]) -> str | None:
        """Return the name of the first argument that depends on a path in `hide`, or None."""
        for name, value in arguments.items():
            if any(
                has_path_overlap(field, path)
                for field in self._fields_by_argument.get(name, ())
                for path in hide
            ):
                return name
            if name in self._field_name_arguments and any(
                _has_field_name(format_scalar(value), path) for path in hide
            ):
                return name
        return None


def _has_field_name(value: str, path: str) -> bool:
    """Return whether `value` contains the last key of `path`, ignoring case style.

    For example, `-created_at` and `createdAtDesc` both match `person.createdAt`.
    """
    words, key = _normalize_words(value), _normalize_words(path.rpartition(".")[2])
    return key in words or key.replace(" ", "") in words.split()


def _normalize_words(text: str) -> str:
    return f" {' '.join(_WORD.findall(text)).lower()} "

"""The restrictions that an approval can set.

`RESTRICTION_FIELDS` generates the options of `clients approve`, the console's form, the text and the JSON of
a decision, and the REST guard's refusals. To add a restriction, declare its key on `Entry`, add an attribute
to `Restrictions` and a row to the table, and enforce `decision.restrictions.NAME` on the request path.
"""

import operator
from collections.abc import Callable, Iterator
from datetime import date
from typing import Any, NamedTuple, Self

from msgspec import Struct

from gateway.policy.values import Rate, choose_slower_rate, parse_future_date, parse_rate


class Restrictions(Struct, frozen=True):
    """The default of each attribute restricts nothing."""

    scopes: frozenset[str] | None = None
    """The maximum scopes. The token's other scopes are withheld."""
    workspaces: frozenset[str] | None = None
    """The only workspaces that get live data."""
    expires: date | None = None
    """The approval's last day, in UTC."""
    hide: frozenset[str] = frozenset()
    """The dotted paths that are removed from each row."""
    live_rate: Rate | None = None
    sample_rate: Rate | None = None

    @classmethod
    def from_entry(cls, entry: object) -> Self:
        values: dict[str, Any] = {}
        for name in cls.__struct_fields__:
            field, value = RESTRICTION_FIELDS[name], entry
            for key in field.entry_path:
                value = value and getattr(value, key)
            if value is not None:
                values[name] = frozenset(value) if field.value_type.is_list else value  # type: ignore[call-overload]
        return cls(**values)

    def intersect(self, other: "Restrictions") -> "Restrictions":
        """Return the restrictions that allow only what both `self` and `other` allow."""
        values = {field.name: value for field, value in self.iterate_fields()}
        for field, value in other.iterate_fields():
            values[field.name] = field.intersect(values[field.name], value) if field.name in values else value
        return Restrictions(**values)

    def iterate_fields(self) -> Iterator[tuple["RestrictionField", Any]]:
        """Yield each field that restricts something, with its value."""
        for name in self.__struct_fields__ if self != UNRESTRICTED else ():
            if (value := getattr(self, name)) != getattr(UNRESTRICTED, name):
                yield RESTRICTION_FIELDS[name], value

    def has_withheld_scope(self, required_scopes: frozenset[str]) -> bool:
        return self.scopes is not None and not required_scopes <= self.scopes


UNRESTRICTED = Restrictions()


class ValueType(NamedTuple):
    metavar: str
    parse: Callable[[str], object] = str
    """Validates the approver's input, or one item of a list, and raises ValueError. The policy file gets the
    result's `str`."""
    to_json: Callable[[Any], object] = str
    is_list: bool = False
    input_type: str = "text"
    """The `type` of the console's input element."""


NAME_LIST = ValueType("A,B", to_json=sorted, is_list=True)
DATE = ValueType("DATE", parse_future_date, input_type="date")
RATE = ValueType("RATE", parse_rate)


class RestrictionField(NamedTuple):
    name: str
    """The attribute of `Restrictions`. It is also the JSON key, the form field and the option."""
    entry_path: tuple[str, ...]
    """The key of a policy entry, or a key and a key of its mapping."""
    value_type: ValueType
    intersect: Callable[[Any, Any], Any]
    """Returns the stricter value, given those of two approvals."""
    label: str
    help: str
    rest_error: str | None = "restriction_unsupported"
    """The error with which the REST guard refuses each request of a caller that has this restriction. Set it
    to None only if the engine or the guard enforces the restriction on REST requests."""

    def format_value(self, value: Any) -> str:
        return (", ".join(sorted(value)) or "none") if self.value_type.is_list else str(value)


RESTRICTION_FIELDS = {
    field.name: field
    for field in (
        RestrictionField(
            name="scopes",
            entry_path=("scopes",),
            value_type=NAME_LIST,
            intersect=operator.and_,
            label="Scopes",
            help="Grant at most these.",
            rest_error=None,
        ),
        RestrictionField(
            name="workspaces",
            entry_path=("workspaces",),
            value_type=NAME_LIST,
            intersect=operator.and_,
            label="Workspaces",
            help="Other workspaces get samples.",
            rest_error=None,
        ),
        RestrictionField(
            name="expires",
            entry_path=("expires",),
            value_type=DATE,
            intersect=min,
            label="Last day",
            help="The approval ends after this day, in UTC.",
            rest_error=None,
        ),
        RestrictionField(
            name="hide",
            entry_path=("hide",),
            value_type=NAME_LIST,
            intersect=operator.or_,
            label="Hidden fields",
            help="Remove these dotted paths from each row.",
            rest_error="fields_hidden",
        ),
        RestrictionField(
            name="live_rate",
            entry_path=("rate_limits", "live"),
            value_type=RATE,
            intersect=choose_slower_rate,
            label="Live rate",
            help="Live calls for each user, such as 60/minute.",
            rest_error=None,
        ),
        RestrictionField(
            name="sample_rate",
            entry_path=("rate_limits", "sample"),
            value_type=RATE,
            intersect=choose_slower_rate,
            label="Sample rate",
            help="Sample calls for each user, such as 10/minute.",
            rest_error=None,
        ),
    )
}

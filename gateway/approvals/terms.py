"""Parses the terms of a change, such as a note or a restriction, from the approver's input."""

import csv
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from gateway.approvals.errors import EditError
from gateway.common.errors import suggest_choice
from gateway.policy.restrictions import RESTRICTION_FIELDS

Terms = Mapping[str, str | list[str] | None]
"""The values to write to an entry. None removes a key, and a key that is absent is left unchanged."""

MAX_TEXT_LENGTH = 2000  # Characters of a name, a note, a scope or a workspace.
LIFTABLE_KEYS = (*RESTRICTION_FIELDS, "name", "note", "message")


def parse_terms(
    *,
    name: str | None = None,
    note: str | None = None,
    message: str | None = None,
    machine: bool | None = None,
    native: bool = False,
    lift: Collection[str] = (),
    **restrictions: str | Sequence[str] | None,
) -> Terms:
    """None leaves a key unchanged, and `lift` names the keys to remove. Raises EditError."""
    terms: dict[str, Any] = {
        key: text for key, text in {"name": name, "note": note, "message": message}.items() if text
    }
    for key, value in restrictions.items():
        if isinstance(value, str):
            terms[key] = _parse_restriction_value(key, value)
        elif value is not None:
            terms[key] = _require_items(key, (_parse_restriction_value(key, item) for item in value))
    for key, value in terms.items():
        for text in [value] if isinstance(value, str) else value:
            validate_text(key, text)
    if machine is not None:
        terms["machine"] = "true" if machine else None
    if native:
        terms["native"] = "true"
    return terms | dict.fromkeys(_parse_lifted_keys(lift, terms))


def split_names(key: str, texts: Iterable[str]) -> list[str]:
    """Split each of `texts` at commas and spaces. Raises EditError if there is no item."""
    return _require_items(key, (item for text in texts for item in text.replace(",", " ").split()))


def split_workspaces(texts: Iterable[str], known_ids: Collection[str]) -> list[str]:
    """Split each of `texts` as a CSV row. A part of a workspace id could be another workspace's id.

    One of `known_ids` is never split, and spaces separate only `known_ids`. Raises EditError.
    """
    return _require_items(
        "workspaces", (item for text in texts for item in _split_workspaces(text, known_ids))
    )


def join_items(items: Iterable[str]) -> str:
    """Return text that `split_workspaces` splits into `items`, whichever ids are known."""
    return ",".join(_quote_item(item) if re.search(r'[\s,"]', item) else item for item in items)


def validate_text(key: str, text: str, max_length: int = MAX_TEXT_LENGTH) -> None:
    if not text:
        raise EditError(f"{key}: this cannot be empty.")
    if len(text) > max_length:
        raise EditError(f"{key}: use at most {max_length:,} characters.")
    if any("\ud800" <= character <= "\udfff" for character in text):
        raise EditError(f"{key}: this is not valid Unicode text.")


def _split_workspaces(text: str, known_ids: Collection[str]) -> Iterator[str]:
    if text in known_ids:
        yield text
        return
    try:
        [items] = csv.reader([text.strip()], skipinitialspace=True, strict=True)
    except csv.Error:
        raise EditError(f"workspaces: {text!r} has a line break or a misplaced double quote.") from None
    for known_id in known_ids:
        if "," in known_id and known_id in text and known_id not in items:
            raise EditError(f"workspaces: the id {known_id!r} has a comma. Put it in double quotes.")
    for item in items:
        if _quote_item(item) in text or item in known_ids:
            yield item
        else:
            yield from item.split() if all(word in known_ids for word in item.split()) else [item.strip()]


def _quote_item(item: str) -> str:
    return '"{}"'.format(item.replace('"', '""'))


def _require_items(key: str, items: Iterable[str]) -> list[str]:
    # An unset shell variable must not turn into an approval without restrictions.
    if not (unique_items := list(dict.fromkeys(items))):
        raise EditError(f"{key}: name at least one, or leave the option out.")
    return unique_items


def _parse_restriction_value(key: str, text: str) -> str:
    try:
        return str(RESTRICTION_FIELDS[key].value_type.parse(text))
    except ValueError as error:
        raise EditError(f"{key.replace('_', ' ')}: {error}") from None


def _parse_lifted_keys(lift: Collection[str], given_keys: Collection[str]) -> Iterator[str]:
    for option in split_names("lift", lift) if lift else ():
        key = option.lower().replace("-", "_")
        if key not in LIFTABLE_KEYS:
            choices = (key.replace("_", "-") for key in LIFTABLE_KEYS)
            raise EditError(f"lift: {option!r} cannot be lifted. {suggest_choice(option, choices)}")
        if key in given_keys:
            raise EditError(f"{option}: either set it or lift it.")
        yield key

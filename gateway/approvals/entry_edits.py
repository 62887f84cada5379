"""Decides which entries of the policy file a change writes and removes. It does no I/O.

A denial leaves a connector's approval as it is, and adds an entry. So a later approval restores the earlier
terms, and a restriction is removed only by `lift` or a reset. A scoped denial (one with `only_for`)
keeps applying to the selectors that join or leave its connector.
"""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from gateway.approvals import raw_entries
from gateway.approvals.changes import Change, Target
from gateway.approvals.errors import NativeUriError
from gateway.approvals.evidence import NATIVE_WARNING
from gateway.approvals.formatters import format_timestamp
from gateway.approvals.raw_entries import RESTRICTION_KEYS, SELECTOR_KEYS, RawItem
from gateway.approvals.terms import Terms
from gateway.policy.connector_ids import assign_connector_ids
from gateway.policy.redirects import is_native_uri
from gateway.policy.selector import ClientSelector, unite_value_keys


@dataclass(eq=False)
class Draft:
    """An entry, as the change has edited it so far."""

    index: int | None
    """Its index in the file, or None for a new entry."""
    item: RawItem
    connector: str
    selector: ClientSelector
    state: str
    updates: dict[str, Any] = field(default_factory=dict)
    """The keys to write. None removes a key."""
    is_removed: bool = False


class EntryEdits:
    def __init__(self, items: Mapping[int, RawItem], change: Change, targets: Sequence[Target]) -> None:
        """Raises EditError."""
        outlines = raw_entries.parse_outlines(items)
        ids = assign_connector_ids([(entry.connector, entry.selector) for entry in outlines.values()])
        self.drafts = [
            Draft(index, items[index], connector_id, entry.selector, entry.state)
            for (index, entry), connector_id in zip(outlines.items(), ids, strict=True)
        ]
        self.notes: list[str] = []
        self.lifts_denial = False
        self._change = change
        self._attribution = {"decided_by": str(change.actor), "decided_at": format_timestamp(time.time())}
        reset = self._lift_scoped_denials if change.is_narrowed else self._reset
        edit_target = {"approve": self._approve, "deny": self._deny, "reset": reset}[change.action]
        for target in targets:
            edit_target(target)
        # Write the key only with another edit, so that a block can be lifted while the file is read-only.
        edited_ids = {draft.connector for draft in self.drafts if draft.updates or draft.is_removed}
        for draft in self.drafts:
            if draft.connector in edited_ids and draft.index is not None and "connector" not in draft.item:
                draft.updates["connector"] = draft.connector

    def _deny(self, target: Target) -> None:
        selectors = list(target.selectors)
        listed = [draft.selector for draft in self._find_own(target) if draft.state != "denied"]
        if target.is_whole and listed:
            selectors = [_create_connector_selector(target), *_subtract_selectors(selectors, listed)]
        for selector in map(self._change.narrow_selector, selectors):
            denials = [
                each for each in self._find_denials(target, selector) if each.selector.overlaps(selector)
            ]
            for draft in denials:
                self._update(draft, self._change.terms)
            for remainder in _subtract_selectors([selector], [draft.selector for draft in denials]):
                self._append(target, remainder, "denied", self._change.terms)

    def _approve(self, target: Target) -> None:
        own, old_selectors = self._find_own(target), self._list_selectors(target)
        # A connector's restrictions apply to whatever joins it. A denial of 0.2.0 has those of its approval.
        sources = [draft for draft in own if draft.state == "approved"] or own
        for selector in target.selectors:
            self._approve_selector(target, selector, sources)
        for draft in own:
            if draft.selector == _create_connector_selector(target) and target.is_whole:
                self._remove(draft)
        new_selectors = self._list_selectors(target)
        for denial in (draft for draft in own if draft.selector.only_for):
            if not any(map(denial.selector.overlaps, new_selectors)) or self._has_scoped_denial(
                target, denial, new_selectors
            ):
                continue
            if self._has_scoped_denial(target, denial, old_selectors):
                self._copy_scoped_denial(target, denial, [_create_connector_selector(target)])
            elif denial.selector.kind == "redirect_uris":  # It leaves out the URIs that others have.
                new_uris = [each for each in new_selectors if each.kind == "redirect_uris"]
                self._copy_scoped_denial(target, denial, list(_subtract_selectors(new_uris, old_selectors)))

    def _approve_selector(self, target: Target, selector: ClientSelector, sources: Sequence[Draft]) -> None:
        """A selector that is not yet approved inherits `native` and the restrictions of `sources`."""
        overlapping = [
            draft
            for draft in self.drafts
            if draft.selector.overlaps(selector) and not (draft.is_removed or draft.selector.only_for)
        ]
        candidates = [draft for draft in overlapping if draft.connector == target.connector]
        contained = (draft for draft in candidates if draft.selector.value_keys <= selector.value_keys)
        approvals = [draft for draft in candidates if draft.state == "approved"]
        terms = _resolve_native_term(self._change.terms, selector, sources)
        inherited = {
            key: value
            for draft in reversed(sources)
            for key, value in draft.item.items()
            if key in RESTRICTION_KEYS
        }
        if approvals:
            if not any(set(selector.values) <= set(draft.selector.values) for draft in approvals):
                # One entry must list all of a registration's redirect URIs.
                uris = [*approvals[0].selector.values, *selector.values]
                self._set_selector(approvals[0], ClientSelector.from_redirect_uris(uris))
        elif draft := min(contained, key=lambda draft: draft.state == "denied", default=None):
            approvals.append(draft)
            self._note_lifted_denial(draft)
            self._set_selector(draft, selector)
            self._update(draft, {key: value for key, value in inherited.items() if key not in draft.item})
            self._update(
                draft, {"state": "approved", **({"message": None} if draft.state == "denied" else {})}
            )
            draft.state = "approved"
        else:
            self._append(target, selector, "approved", {**inherited, **terms})
        for draft in approvals:
            self.notes += raw_entries.describe_restriction_changes(draft.item, terms)
            self._update(draft, terms)
        for draft in overlapping:
            if draft.state != "approved":
                self._remove_values(draft, selector)

    def _reset(self, target: Target) -> None:
        own, old_selectors = self._find_own(target), self._list_selectors(target)
        for draft in (each for each in own if not each.selector.only_for):
            if target.is_whole:
                self._remove(draft)
            else:
                for selector in target.selectors:
                    self._remove_values(draft, selector)
        new_selectors = self._list_selectors(target)
        removed_selectors = list(_subtract_selectors(old_selectors, new_selectors))
        for denial in (draft for draft in own if draft.selector.only_for and removed_selectors):
            if denial.selector.kind == "connector":
                denial.is_removed = not new_selectors
                self._copy_scoped_denial(target, denial, removed_selectors)
            elif not (new_selectors or self._has_scoped_denial(target, denial, old_selectors)):
                # Otherwise the connector's id would now name only the clients of this scoped denial.
                denial.updates["connector"] = None

    def _lift_scoped_denials(self, target: Target) -> None:
        keys = unite_value_keys(target.selectors)
        for draft in (each for each in self.drafts if each.selector.only_for and not each.is_removed):
            if (target.is_whole and draft.connector == target.connector) or draft.selector.value_keys <= keys:
                remainder = draft.selector.remove_only_for(self._change.workspaces, self._change.subjects)
                if remainder is None:
                    self._remove(draft)
                elif remainder != draft.selector:
                    self.lifts_denial, draft.selector = True, remainder
                    self._update(draft, {"only_for": remainder.only_for})

    def _find_own(self, target: Target) -> list[Draft]:
        return [
            draft for draft in self.drafts if draft.connector == target.connector and not draft.is_removed
        ]

    def _find_denials(self, target: Target, selector: ClientSelector) -> list[Draft]:
        """Return the connector's denials that have the same `only_for` as `selector`."""
        only_for = set(selector.workspaces), set(selector.subjects)
        return [
            draft
            for draft in self._find_own(target)
            if draft.state == "denied"
            and (set(draft.selector.workspaces), set(draft.selector.subjects)) == only_for
        ]

    def _list_selectors(self, target: Target) -> list[ClientSelector]:
        """Return the selectors, without scoped denials. A denied one beside others is an exception."""
        own = [
            each
            for each in self._find_own(target)
            if each.selector.kind != "connector" and not each.selector.only_for
        ]
        return [draft.selector for draft in [each for each in own if each.state != "denied"] or own]

    def _has_scoped_denial(self, target: Target, denial: Draft, selectors: Iterable[ClientSelector]) -> bool:
        """Return whether the denials with the `only_for` of `denial` list each value of `selectors`."""
        denials = self._find_denials(target, denial.selector)
        return unite_value_keys(selectors) <= unite_value_keys(draft.selector for draft in denials)

    def _copy_scoped_denial(self, target: Target, denial: Draft, selectors: Sequence[ClientSelector]) -> None:
        """Apply `denial`, with its note, message and author, to those of `selectors` that lack it."""
        other_keys = {key: value for key, value in denial.item.items() if key not in SELECTOR_KEYS}
        listed = [draft.selector for draft in self._find_denials(target, denial.selector)]
        for selector in _subtract_selectors(selectors, listed):
            narrowed = replace(
                selector, workspaces=denial.selector.workspaces, subjects=denial.selector.subjects
            )
            values = {"connector": target.connector, **narrowed.to_entry_keys(), **other_keys}
            self.drafts.append(Draft(None, {}, target.connector, narrowed, "denied", values))

    def _append(self, target: Target, selector: ClientSelector, state: str, terms: Mapping[str, Any]) -> None:
        name = {"name": target.name} if target.name and not self._find_own(target) else {}
        values = {"connector": target.connector, **name, **selector.to_entry_keys(), "state": state}
        values |= raw_entries.build_entry_values({}, terms) | self._attribution
        self.drafts.append(Draft(None, {}, target.connector, selector, state, values))

    def _update(self, draft: Draft, terms: Mapping[str, Any]) -> None:
        item = {**draft.item, **draft.updates}
        values = raw_entries.build_entry_values(item, terms)
        if any(item.get(key) != value for key, value in values.items()):
            draft.updates |= values | self._attribution

    def _set_selector(self, draft: Draft, selector: ClientSelector) -> None:
        if set(selector.values) != set(draft.selector.values):
            draft.selector = selector
            self._update(draft, selector.to_entry_keys())

    def _remove_values(self, draft: Draft, selector: ClientSelector) -> None:
        remainder = draft.selector.remove_values(selector)
        if remainder is None:
            self._remove(draft)
        elif remainder != draft.selector:
            self._note_lifted_denial(draft, selector)
            self._set_selector(draft, remainder)

    def _remove(self, draft: Draft) -> None:
        draft.is_removed = True
        self._note_lifted_denial(draft)
        self.notes += raw_entries.describe_removed_restrictions(draft.item)

    def _note_lifted_denial(self, draft: Draft, selector: ClientSelector | None = None) -> None:
        if draft.state == "denied":
            self.lifts_denial = True
            reason = f" Note: {draft.item['note']}" if draft.item.get("note") else ""
            self.notes.append(f"{selector or draft.selector} was denied until now.{reason}")


def _create_connector_selector(target: Target) -> ClientSelector:
    return ClientSelector("connector", (target.connector,))


def _subtract_selectors(
    selectors: Sequence[ClientSelector], others: Sequence[ClientSelector]
) -> Iterator[ClientSelector]:
    """Yield `selectors` without the values of `others`."""
    other_keys = unite_value_keys(others)
    for selector in selectors:
        parts = [part for part in selector.split_values() if not part.value_keys <= other_keys]
        if parts:
            yield replace(selector, values=tuple(value for part in parts for value in part.values))


def _resolve_native_term(terms: Terms, selector: ClientSelector, sources: Sequence[Draft]) -> Terms:
    """Return `terms` with `native` only if `selector` needs it. Raise EditError if nobody accepted that."""
    other_terms = {key: value for key, value in terms.items() if key != "native"}
    if selector.kind != "redirect_uris" or not any(map(is_native_uri, selector.values)):
        return other_terms
    if terms.get("native") or any(
        raw_entries.get_normalized_value(each.item, "native") == "true" for each in sources
    ):
        return {**other_terms, "native": "true"}
    raise NativeUriError(f"Nothing was changed. {NATIVE_WARNING} To accept that, approve it as a native app.")

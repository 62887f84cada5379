"""Rules for a partially written policy file, which can be valid and still lack a restriction."""

from msgspec.structs import replace

from gateway.policy.decision import Decision, Denied, Live, Sample
from gateway.policy.model import PolicyFile
from gateway.policy.values import choose_slower_rate


def find_lifted_restrictions(older: PolicyFile, newer: PolicyFile) -> frozenset[str]:
    """Return the restrictions in `older` that are absent from `newer`, which may therefore be truncated."""
    # A denied or pending entry that has become an approval was edited, not truncated. If it is the last item
    # of the file, though, its restrictions may not have been written yet.
    newly_approved = _list_approved_clients(newer) - _list_approved_clients(older)
    if newer.clients and not newer.tests:
        newly_approved.discard(str(newer.clients[-1].selector))
    return frozenset(_list_restrictions(older, newly_approved) - _list_restrictions(newer, set()))


def choose_stricter_decision(first: Decision, second: Decision) -> Decision:
    if isinstance(first, Denied) or (isinstance(first, Sample) and isinstance(second, Live)):
        return first
    if isinstance(second, Denied) or first.mode != second.mode:
        return second
    rate = choose_slower_rate(first.rate, second.rate)
    return replace(first, rate=rate, restrictions=first.restrictions.intersect(second.restrictions))


def _list_approved_clients(file: PolicyFile) -> set[str]:
    return {str(entry.selector) for entry in file.clients if entry.state == "approved"}


def _list_restrictions(file: PolicyFile, excluded_clients: set[str]) -> set[str]:
    """Return a name for each setting, entry and key of `file` that restricts a caller."""
    names = file.model_fields_set & {"default", "api_keys", "tests"}
    names |= {f"rate_limits.{key}" for key in file.rate_limits.model_fields_set}
    for entry in file.clients:
        client = str(entry.selector)
        if entry.selector.kind == "connector":
            client = f"connector {client}"  # A client id may have the same text.
        elif entry.connector:  # The key subjects the entry to the connector's denials and blocks.
            names.add(f"{client}: connector {entry.connector}")
        if entry.state == "approved":
            keys = (field.name for field, _ in entry.restrictions.iterate_fields())
            names |= {f"{client}: {name}" for name in (*keys, *entry.hide)}
        elif client not in excluded_clients:
            names.add(f"{client}: {entry.state}")
    return names

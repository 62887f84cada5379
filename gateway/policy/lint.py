"""Warnings about policy entries that are valid, but probably mistakes."""

import re
from collections.abc import Collection, Iterable, Iterator
from datetime import UTC, datetime

from gateway.policy.model import PolicyFile

_SUSPICIOUS_ID_TEXT = re.compile(r"[,\u2018\u2019\u201c\u201d]|\$\{")


def lint_policy(file: PolicyFile, row_paths: Collection[str]) -> Iterator[str]:
    today = datetime.now(UTC).date()
    for entry in file.clients:
        client = entry.selector.format_values()
        if entry.expires and entry.state != "approved":
            yield f"{client} is {entry.state} indefinitely. Only an approval expires."
        elif entry.expires and entry.expires < today:
            yield f"the approval of {client} expired after {entry.expires}."
        if entry.state == "denied" and entry.workspaces is not None and not entry.only_for:
            yield (
                f"{client} is denied in every workspace: `workspaces` only restricts a later approval. "
                f"To deny just those, write `only_for: {{workspaces: [{', '.join(entry.workspaces)}]}}`."
            )
        if entry.id:
            yield from _lint_client_id(entry.id)
        for claim, value in (entry.claims or {}).items():
            if value.lower() in ("yes", "no", "on", "off"):
                yield f"{claim}={value} matches only that text. For a boolean claim, write true or false."
        if entry.hide and entry.state == "approved":
            for warning in lint_hidden_paths(entry.hide, row_paths):
                yield f"for {client}, {warning}"


def lint_hidden_paths(hidden_paths: Collection[str], row_paths: Iterable[str]) -> list[str]:
    """Warn of visible paths that end in a hidden one. Hiding `url` does not hide `person.url`."""
    return [
        f"hiding {hidden_path} may leave {row_path}. Add that to hide if it must not be returned."
        for row_path in sorted(row_paths)
        for hidden_path in sorted(hidden_paths)
        if row_path.endswith(f".{hidden_path}")
        and not any(f"{row_path}.".startswith(f"{prefix}.") for prefix in hidden_paths)
    ]


def _lint_client_id(client_id: str) -> Iterator[str]:
    if "*" in client_id:
        yield f"the * in the id {client_id!r} stands only for itself. Use id_pattern to match many."
    if any(map(str.isspace, client_id)):
        yield f"the id {client_id!r} has a space, and is matched whole. Give each client its own entry."
    elif _SUSPICIOUS_ID_TEXT.search(client_id) or not client_id.isprintable():
        yield f"the id {client_id!a} is matched as it stands, with every quote, comma or hidden character."

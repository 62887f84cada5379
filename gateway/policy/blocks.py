"""A denial that is kept in the state store. It lasts until someone approves or resets the client."""

import json
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from typing import Any, Self

import msgspec

from gateway.policy.model import Entry
from gateway.policy.selector import ClientSelector


@dataclass(frozen=True)
class Block:
    """A block can deny access, but never grant it."""

    selector: ClientSelector
    """It has at most one redirect URI, so that each can be lifted separately."""
    by: str = ""
    at: float = 0.0
    note: str | None = None
    message: str | None = None
    connector: str | None = None
    """If set, the block also applies to every selector that this connector has in the policy."""

    @cached_property
    def key(self) -> str:
        """The key in the store. It is equal for any two blocks that have equivalent selectors."""
        selector = self.selector
        only_for = sorted(selector.workspaces), sorted(selector.subjects)
        parts = [selector.kind, *selector.claim_paths, *selector.values, *only_for]
        return sha256(json.dumps(parts).encode()).hexdigest()[:16]

    def validate(self) -> None:
        """Raise ValueError unless a `denied` policy entry could have the same selector."""
        Entry.model_validate({**self.selector.to_entry_keys(), "state": "denied"})
        if self.selector.kind == "connector":
            raise ValueError("a block needs a selector that does not depend on the policy file")

    def to_json(self) -> dict[str, Any]:
        """Return the stored representation, which `--json` also prints."""
        selector = self.selector
        value = selector.to_entry_keys()["claims"] if selector.claim_paths else selector.values[0]
        only_for = {"workspaces": selector.workspaces, "subjects": selector.subjects}
        return {
            "selector": selector.kind,
            "value": value,
            **only_for,
            "by": self.by,
            "at": self.at,
            "note": self.note,
            "message": self.message,
            "connector": self.connector,
        }

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        """Parse the result of `to_json`. Raises ValueError."""
        selector = {**data, "kind": data.get("selector"), "values": [value := data.get("value")]}
        if isinstance(value, dict):
            selector |= {"claim_paths": list(value), "values": list(value.values())}
        block = msgspec.convert({**data, "selector": selector}, cls)
        block.validate()
        return block

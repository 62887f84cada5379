"""Which callers a policy entry, a block or a change applies to."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self

from gateway.auth.caller import Identity, Registration
from gateway.policy.index import SelectorIndex
from gateway.policy.redirects import canonicalize_uri

SelectorKind = Literal["id", "id_pattern", "redirect_uris", "claims", "connector"]


@dataclass(frozen=True)
class ClientSelector:
    kind: SelectorKind
    """The key of a policy entry that holds `values`."""
    values: tuple[str, ...]
    """One id, pattern or connector id, any number of redirect URIs, or the value of each of `claim_paths`."""
    workspaces: tuple[str, ...] = ()
    """With `subjects`, a denial's `only_for`. An empty tuple selects all."""
    subjects: tuple[str, ...] = ()
    claim_paths: tuple[str, ...] = ()

    @classmethod
    def from_id(cls, client_id: str) -> Self:
        return cls("id", (client_id,))

    @classmethod
    def from_redirect_uris(cls, uris: Iterable[str]) -> Self:
        return cls("redirect_uris", tuple(dict.fromkeys(uris)))

    @property
    def only_for(self) -> dict[str, list[str]]:
        """The entry's `only_for` mapping. It is empty if every workspace and subject is selected."""
        names_by_key = {"workspaces": self.workspaces, "subjects": self.subjects}
        return {key: list(names) for key, names in names_by_key.items() if names}

    @property
    def unnarrowed(self) -> Self:
        """The same clients, in every workspace and for every subject."""
        return replace(self, workspaces=(), subjects=()) if self.workspaces or self.subjects else self

    def matches(self, identity: Identity) -> bool:
        """Return whether a denial with this selector would refuse `identity`."""
        return bool(self._index.find_matches(identity))

    def matches_only_for(self, identity: Identity) -> bool:
        """Return whether the workspace and the subject of `identity` are selected, whatever its client."""
        matches_workspace = not self.workspaces or identity.workspace in self.workspaces
        return matches_workspace and (not self.subjects or identity.subject in self.subjects)

    def split_values(self) -> list[Self]:
        """Return a selector for each redirect URI. A selector of another kind is indivisible."""
        if self.kind != "redirect_uris":
            return [self]
        return [replace(self, values=(uri,)) for uri in self.values]

    def iterate_identities(
        self, workspace: str | None = None, subject: str | None = None
    ) -> Iterator[Identity]:
        """Yield, for each value, a user's identity that has that value and nothing else to match."""
        if self.kind == "redirect_uris":
            for uri in self.values:
                yield Identity("", "user", workspace, {}, subject, Registration((uri,)))
        elif self.kind == "claims":
            claims = {path: [value] for path, value in zip(self.claim_paths, self.values, strict=True)}
            yield Identity("", "user", workspace, claims, subject)
        elif self.kind != "connector":
            # The text of a pattern may also be one client's id, which NUL cannot be part of.
            client_id = self.values[0].replace("*", "\0") if self.kind == "id_pattern" else self.values[0]
            yield Identity(client_id, "user", workspace, {}, subject)

    def covers(self, other: "ClientSelector") -> bool:
        """Return whether a denial with this selector would match each value of `other`."""
        return all(map(self.matches, other.iterate_identities()))

    def overlaps(self, other: "ClientSelector") -> bool:
        """Return whether both list an equivalent value, whatever their `only_for`."""
        return not self.value_keys.isdisjoint(other.value_keys)

    @cached_property
    def value_keys(self) -> frozenset[tuple[object, ...]]:
        """A key for each item of `split_values`. It is equal for equivalent spellings of a redirect URI."""
        if self.kind == "redirect_uris":
            return frozenset((self.kind, canonicalize_uri(uri)) for uri in self.values)
        return frozenset({(self.kind, *sorted(zip(self.claim_paths or [""], self.values, strict=True)))})

    def remove_values(self, other: "ClientSelector") -> Self | None:
        """Return this selector without the values of `other`, or None if none remains."""
        parts = [part for part in self.split_values() if not part.overlaps(other)]
        return (
            replace(self, values=tuple(value for part in parts for value in part.values)) if parts else None
        )

    def remove_only_for(self, workspaces: Iterable[str], subjects: Iterable[str]) -> Self | None:
        """Return what remains of this denial if the one for `workspaces` and `subjects` is lifted.

        Lifting a workspace's denial does not lift a user's, so one of the two lists must be equal.
        """
        lifted_workspaces, lifted_subjects = set(workspaces), set(subjects)
        if lifted_subjects == set(self.subjects) and lifted_workspaces and self.workspaces:
            remaining = tuple(name for name in self.workspaces if name not in lifted_workspaces)
            return replace(self, workspaces=remaining) if remaining else None
        if lifted_workspaces == set(self.workspaces) and lifted_subjects and self.subjects:
            remaining = tuple(name for name in self.subjects if name not in lifted_subjects)
            return replace(self, subjects=remaining) if remaining else None
        return self

    def to_entry_keys(self) -> dict[str, Any]:
        """Return the keys of a policy entry that has this selector."""
        value: object = list(self.values) if self.kind == "redirect_uris" else self.values[0]
        if self.kind == "claims":
            value = dict(zip(self.claim_paths, self.values, strict=True))
        return {self.kind: value, **({"only_for": self.only_for} if self.only_for else {})}

    def format_values(self) -> str:
        paths = self.claim_paths
        return ", ".join(map("{}={}".format, paths, self.values) if paths else self.values)

    def format_only_for(self) -> str:
        return " in ".join(f"{key} {', '.join(names)}" for key, names in sorted(self.only_for.items()))

    def __str__(self) -> str:
        is_narrowed = self.workspaces or self.subjects
        return self.format_values() + (f" for {self.format_only_for()}" if is_narrowed else "")

    @cached_property
    def _index(self) -> SelectorIndex:
        return SelectorIndex([self])


def unite_value_keys(selectors: Iterable[ClientSelector]) -> frozenset[tuple[object, ...]]:
    return frozenset(key for selector in selectors for key in selector.value_keys)

"""`auth.scopes`: translates between the catalog's scope names and those that the issuer uses."""

from collections.abc import Iterable

from gateway.common.model import Model, OneOrMany, Scope

OFFLINE_ACCESS = "offline_access"


class Scopes(Model):
    first_sign_in: OneOrMany[Scope] | None = None
    """The scopes that clients are told to request. Default: the scopes of the read tools."""
    offline_access: bool = False
    """Also request `offline_access`, for issuers that return no refresh token without it."""
    advertised: dict[Scope, Scope] = {}  # noqa: RUF012  pydantic copies a default.
    """Maps a catalog scope to the name under which clients must request it."""
    implies: dict[Scope, OneOrMany[Scope]] = {}  # noqa: RUF012
    """Maps a granted scope to the scopes that it includes."""

    def expand_granted(self, granted: Iterable[str]) -> frozenset[str]:
        """Return `granted` under the catalog's names, plus every scope that it implies transitively."""
        catalog_names = {advertised: name for name, advertised in self.advertised.items()}
        expanded, unvisited = set[str](), [catalog_names.get(name, name) for name in granted]
        while unvisited:
            if (name := unvisited.pop()) not in expanded:
                expanded.add(name)
                unvisited += self.implies.get(name, ())
        return frozenset(expanded)

    def to_advertised_names(self, scopes: Iterable[str]) -> list[str]:
        return sorted({self.advertised.get(name, name) for name in scopes})

    def get_first_sign_in_scopes(self, read_scopes: Iterable[str]) -> list[str]:
        return self._build_scope_request(read_scopes if self.first_sign_in is None else self.first_sign_in)

    def get_step_up_scopes(self, granted: frozenset[str], required: frozenset[str]) -> list[str]:
        """Return the scopes to request after a 403.

        Include `granted`, which the new token would otherwise lack. Omit implied scopes, because
        the issuer may not define them.
        """
        retained = set(granted)
        for name in sorted(granted):
            if name in self.expand_granted(retained - {name}):
                retained.remove(name)
        if OFFLINE_ACCESS not in (self.first_sign_in or ()):
            retained.discard(OFFLINE_ACCESS)
        return self._build_scope_request(retained | (required - granted))

    def _build_scope_request(self, scopes: Iterable[str]) -> list[str]:
        return self.to_advertised_names([*scopes, OFFLINE_ACCESS] if self.offline_access else scopes)

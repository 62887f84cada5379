"""The facts of gateway.yaml and of the catalog that a policy depends on."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from gateway.policy.known_connectors import KnownConnectors
from gateway.policy.selector import ClientSelector


class PolicyContext(NamedTuple):
    """The values from the config and the catalog that validation needs. The defaults skip those checks."""

    tool_scopes: Mapping[str, frozenset[str]] | None = None
    """The required scopes by tool name. None if the catalog could not be read."""
    row_paths: Collection[str] = ()
    forwards_token: bool = True
    only_workspace: str | None = None
    """The workspace of a static API credential, if one is configured."""
    workspace_claims: Sequence[str] = ()
    reads_workspaces: bool = True
    reads_registrations: bool = True
    known_connectors: KnownConnectors = KnownConnectors()

    def find_unmatchable_keys(self, selector: ClientSelector) -> Iterator[tuple[str, str]]:
        """Yield each dotted key of `selector` that no token can match under this config, and a message."""
        if selector.kind == "redirect_uris" and not self.reads_registrations:
            yield "redirect_uris", "this would match no caller. Set auth.registrations in gateway.yaml."
        if selector.workspaces and not self.reads_workspaces:
            yield (
                "only_for.workspaces",
                "this would match no caller. Set auth.claims.workspace in gateway.yaml.",
            )


STANDALONE_CONTEXT = PolicyContext()

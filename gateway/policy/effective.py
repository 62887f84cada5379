"""The policy that is in force: the file, the blocks, the workspaces' own denials, and any deferred save.

The server, the commands, the console and `doctor` all get their decisions here.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache, partial

from gateway.auth.caller import Caller, Identity
from gateway.policy.blocks import Block
from gateway.policy.decision import Decision, Denied, Live
from gateway.policy.deferral import choose_stricter_decision
from gateway.policy.engine import Policy
from gateway.policy.index import SelectorIndex
from gateway.policy.workspace_denials import DenialIndex, DenialMatcher

WORKSPACE_DENIAL_RULE = "workspace_denial"
MAX_CACHED_MATCHERS = MAX_CACHED_CALLERS = 16_384

_Scope = tuple[str | None, str | None]
"""A workspace and a subject. None is any."""


class EffectivePolicy:
    def __init__(
        self,
        base: Policy,
        blocks: Iterable[Block],
        deferred: Sequence[Policy] = (),
        denials: DenialIndex | None = None,
    ) -> None:
        """`deferred` are newer versions of `base` that may be truncated, so they can only restrict access."""
        self.base, self.blocks, self.deferred = base, tuple(blocks), deferred
        self._selectors = [block.selector for block in self.blocks]
        self._block_indexes = list(range(len(self.blocks)))
        """For each of `_selectors`, the index of its block."""
        self._connectors_by_block: dict[int, set[str]] = {}
        """For each block that follows policy connectors, their ids."""
        for index, block in enumerate(self.blocks):
            if block.connector:
                self._extend_to_connectors(index, block, block.connector)
        if not base.context.reads_workspaces:  # Fail closed: any caller may be in a blocked workspace.
            self._selectors = [replace(selector, workspaces=()) for selector in self._selectors]
        self._selector_indexes_by_scope: dict[_Scope, list[int]] = defaultdict(list)
        for index, selector in enumerate(self._selectors):
            scopes: list[_Scope] = [(workspace, None) for workspace in selector.workspaces]
            for scope in scopes or [(None, subject) for subject in selector.subjects or [None]]:
                self._selector_indexes_by_scope[scope].append(index)
        self._indexes_by_scope: dict[_Scope, SelectorIndex] = {}
        """Each is built on first use, so a change of the blocks builds none for an idle workspace."""
        self._denials = denials or DenialIndex()
        self._get_denial_matcher = lru_cache(MAX_CACHED_MATCHERS)(partial(DenialMatcher, base))
        self._decisions: dict[bytes, tuple[Caller, Decision]] = {}
        """By token digest. They are valid until an approval expires or a workspace's denials change."""
        self._valid_from = self._valid_until = 0.0
        self._denial_update_count = 0
        self.claim_paths = base.claim_paths.union(
            self._denials.claim_paths,
            *(each.claim_paths for each in self._selectors),
            *(each.claim_paths for each in deferred),
        )
        """The claims that a decision can depend on."""

    def _extend_to_connectors(self, index: int, block: Block, connector_id: str) -> None:
        """Add the current selectors of the block's connector, which another policy may give another id."""
        listing_ids = self.base.find_listing_connectors(block.selector)
        # If the connector still lists the value, another that shares it is not the same one under a new id.
        has_same_id = any(map(block.selector.overlaps, self.base.list_selectors(connector_id)))
        connector_ids = {connector_id} if has_same_id else {connector_id, *listing_ids}
        if listing_ids:
            self._connectors_by_block[index] = {connector_id, *listing_ids}
        only_for = {"workspaces": block.selector.workspaces, "subjects": block.selector.subjects}
        for each in connector_ids:
            for selector in self.base.list_selectors(each):
                self._selectors.append(replace(selector, **only_for))  # type: ignore[arg-type]
                self._block_indexes.append(index)

    def decide_cached(self, caller: Caller, now: float) -> Decision:
        """Like `decide`, but reuse the result for the same `caller` object."""
        if (
            # A slow request's `now` can be from before an expiry that another request has passed.
            not self._valid_from <= now < self._valid_until
            or self._denial_update_count != self._denials.update_count
            or len(self._decisions) >= MAX_CACHED_CALLERS
        ):
            self._decisions.clear()
            self._denial_update_count, self._valid_from = self._denials.update_count, now
            self._valid_until = min(
                policy.get_next_expiry(now) or math.inf for policy in (self.base, *self.deferred)
            )
        entry = self._decisions.get(caller.digest)
        # A token that is verified again can have another registration, and is then another object.
        if entry is None or entry[0] is not caller:
            entry = self._decisions[caller.digest] = caller, self.decide(caller, now)
        return entry[1]

    def decide(self, identity: Identity, now: float) -> Decision:
        decision = self.base.decide(identity, now)
        if self.blocks and decision.code != "denied" and (indexes := self._find_matches(identity)):
            for block in self._select_blocks(indexes, decision):
                reason, connector_id = "the client is blocked", decision.connector
                return Denied("block", None, "blocked", reason, connector=connector_id, message=block.message)
        if self._denials.by_workspace and decision.code != "denied":
            matcher = self._find_denial_matcher(identity)
            if matcher and matcher.matches(identity, decision.connector):
                return _create_workspace_refusal(decision.connector)
        for policy in self.deferred:
            decision = choose_stricter_decision(decision, policy.decide(identity, now))
        return decision

    def _find_matches(self, identity: Identity) -> list[int]:
        """Return the indexes of the matching `_selectors`, without visiting those of other scopes."""
        matches: list[int] = []
        for scope in ((None, None), (identity.workspace, None), (None, identity.subject)):
            if selector_indexes := self._selector_indexes_by_scope.get(scope):
                if (index := self._indexes_by_scope.get(scope)) is None:
                    selectors = [self._selectors[each] for each in selector_indexes]
                    index = self._indexes_by_scope[scope] = SelectorIndex(selectors)
                matches += map(selector_indexes.__getitem__, index.find_matches(identity))
        return matches

    def _find_denial_matcher(self, identity: Identity) -> DenialMatcher | None:
        connectors = (
            self._denials.by_workspace.get(identity.workspace)
            if identity.workspace and self.base.context.reads_workspaces
            else self._denials.all_connectors  # Fail closed: the caller may be in any workspace.
        )
        return self._get_denial_matcher(connectors) if connectors else None

    @property
    def without_workspace_denials(self) -> "EffectivePolicy":
        """What approvers have decided."""
        return self._copy_without_denials if self._denials.by_workspace else self

    @cached_property
    def _copy_without_denials(self) -> "EffectivePolicy":
        return EffectivePolicy(self.base, self.blocks, self.deferred)

    def needs_registration(self, identity: Identity, now: float) -> bool:
        """Return whether the client's registration, which could not be read, could change the decision."""
        if self.decide(identity, now).code in ("denied", "blocked"):
            return False
        if any(each.kind == "redirect_uris" and each.matches_only_for(identity) for each in self._selectors):
            return True
        if (matcher := self._find_denial_matcher(identity)) and matcher.has_redirect_uris:
            return True
        return any(policy.needs_registration(identity, now) for policy in (self.base, *self.deferred))

    def find_blocks(self, identity: Identity, now: float, *, ignore_only_for: bool = False) -> list[Block]:
        indexes = (self._full_index.find_candidates if ignore_only_for else self._find_matches)(identity)
        return self._select_blocks(indexes, self.base.decide(identity, now)) if indexes else []

    @cached_property
    def _full_index(self) -> SelectorIndex:
        return SelectorIndex(self._selectors)

    def _select_blocks(self, selector_indexes: Sequence[int], decision: Decision) -> list[Block]:
        """Return the blocks of `selector_indexes` that apply, given the policy file's `decision`.

        A stranger can register a connector's redirect URI. The connector's block leaves it on samples, as
        the connector's denial in the file does. No caller that a block's selector matches gets live data.
        """
        block_indexes = {
            index
            for each in selector_indexes
            if (index := self._block_indexes[each]) not in self._connectors_by_block
            or isinstance(decision, Live)
            or self._selectors[each].kind != "redirect_uris"
            or decision.connector in self._connectors_by_block[index]
        }
        return [self.blocks[index] for index in sorted(block_indexes)]

    def is_enforceable(self, block: Block) -> bool:
        """Return False for a block on a redirect URI while the config reads no registrations."""
        return block.selector.kind != "redirect_uris" or self.base.context.reads_registrations

    def is_committed(self, block: Block) -> bool:
        """Return whether the policy file denies every caller that `block` does."""
        return block not in self._uncommitted_block_set

    @cached_property
    def uncommitted_blocks(self) -> list[Block]:
        indexes = (
            index
            for index, selector in zip(self._block_indexes, self._selectors, strict=True)
            if not self.base.is_selector_denied(
                replace(selector, workspaces=self.blocks[index].selector.workspaces)
            )
        )
        return [self.blocks[index] for index in sorted(set(indexes))]

    @cached_property
    def _uncommitted_block_set(self) -> set[Block]:
        return set(self.uncommitted_blocks)


def _create_workspace_refusal(connector_id: str | None) -> Denied:
    reason, message = (
        "the workspace has turned the connector off",
        "Your workspace has turned this connector off.",
    )
    return Denied(WORKSPACE_DENIAL_RULE, None, "blocked", reason, connector=connector_id, message=message)

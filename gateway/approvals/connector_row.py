"""One connector: its entries, its blocks and its recorded calls, and the state that they give it."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from hashlib import sha256
from typing import Literal, NamedTuple

from msgspec.structs import replace

from gateway.approvals.evaluator import RecordEvaluator
from gateway.auth.caller import Identity
from gateway.policy.blocks import Block
from gateway.policy.connector_ids import URI_PREFIX
from gateway.policy.decision import Decision, Live, Sample
from gateway.policy.model import Entry
from gateway.policy.selector import ClientSelector, unite_value_keys
from gateway.state.applications.records import ApplicationHeader, ApplicationSummary
from gateway.state.connectors.merge import merge_summaries
from gateway.state.connectors.records import ConnectorSummary

ConnectorState = Literal["pending", "approved", "denied", "ask_api"]
CONNECTOR_STATES: tuple[ConnectorState, ...] = ("pending", "approved", "denied", "ask_api")

_STATE_BY_MODE: dict[str, ConnectorState] = {"live": "approved", "sample": "pending", "denied": "denied"}
_ACCESS_LEVEL_BY_MODE = {"denied": 0, "sample": 1, "live": 2}
_NO_ENTRIES: Mapping[int, Entry] = {}


class ScopedDenial(NamedTuple):
    """The `only_for` of a denial, which one reset lifts."""

    workspaces: tuple[str, ...]
    subjects: tuple[str, ...]

    def __str__(self) -> str:
        return ClientSelector("connector", (), *self).format_only_for()

    def split_values(self) -> list["ScopedDenial"]:
        """Return a scoped denial for each value, unless it has both `workspaces` and `subjects`."""
        if self.workspaces and self.subjects:
            return [self]
        by_workspace = [ScopedDenial((workspace,), ()) for workspace in self.workspaces]
        return by_workspace or [ScopedDenial((), (subject,)) for subject in self.subjects]


class ConnectorRow:
    """The properties are computed on first access, because a page shows only a few of the rows.

    Those that a list reads from every row keep no new object, which a garbage collection would have to visit.
    """

    def __init__(
        self, evaluator: RecordEvaluator, connector_id: str, selectors: Sequence[ClientSelector] | None = None
    ) -> None:
        """`selectors` replaces the connector's own, as for one that only a block names."""
        self.id = connector_id
        self.summaries: list[ConnectorSummary] = []
        """Its records. It has several if its callers were counted under other ids before."""
        self.application_summary: ApplicationSummary | None = None
        """Its applications and its users' requests, under every id that it has had."""
        self._evaluator, self._policy, self._given_selectors = evaluator, evaluator.policy, selectors
        base = evaluator.policy.base
        self.entries = base.entries_by_connector.get(connector_id, _NO_ENTRIES)
        """Its own entries, by index in `clients`."""
        self.known = base.context.known_connectors.by_id.get(connector_id)
        """The known product that it is, while it has no entry."""
        self._decision: Decision | None = None
        self._state: ConnectorState | None = None

    @property
    def name(self) -> str | None:
        """Its name in the policy or in connectors.yaml. A client cannot choose it."""
        names = (entry.name for entry in self.entries.values() if entry.name)
        return next(names, self.known.name if self.known else None)

    @property
    def label(self) -> str:
        return f"{self.id} ({self.name})" if self.name else self.id

    @property
    def seen(self) -> ConnectorSummary | None:
        """The sum of `summaries`."""
        if len(self.summaries) < 2:
            return self.summaries[0] if self.summaries else None
        return self._merged_summary

    @cached_property
    def _merged_summary(self) -> ConnectorSummary:
        return merge_summaries(self.id, self.summaries)

    @property
    def applications(self) -> Sequence[ApplicationHeader]:
        """Oldest first."""
        return self.application_summary.applications if self.application_summary else ()

    @property
    def client_count(self) -> int:
        """The number of its client ids that have called. One that moved here is counted where it began."""
        return max(self.seen.client_count, 1) if self.seen else 0

    @cached_property
    def selectors(self) -> Sequence[ClientSelector]:
        """What an approval of it lists."""
        if self._given_selectors is not None:
            return self._given_selectors
        if self.known:
            return [self.known.selector]
        if self.entries or not self.seen:
            return self._policy.base.list_selectors(self.id)
        caller = self.seen.caller
        if caller.registration and self.id.startswith(URI_PREFIX):
            return [ClientSelector.from_redirect_uris(caller.registration.redirect_uris)]
        return [ClientSelector.from_id(caller.client_id)]

    @property
    def redirect_uris(self) -> list[str]:
        """Those of `selectors`, or else those that its latest caller registered."""
        selectors = self.selectors if self.known or not self._is_only_recorded else ()
        uris = [uri for each in selectors if each.kind == "redirect_uris" for uri in each.values]
        registration = seen.caller.registration if (seen := self.seen) else None
        return list(dict.fromkeys(uris or (registration.redirect_uris if registration else ())))

    @property
    def approval(self) -> Entry | None:
        """The entry whose terms an approval starts from."""
        entries = self._policy.base.get_identifying_entries(self.id).values()
        unnarrowed = (entry for entry in entries if not entry.only_for and entry.selector in self.selectors)
        return min(unnarrowed, key=lambda entry: entry.state != "approved", default=None)

    @property
    def decision(self) -> Decision:
        """The decision for its callers, apart from those in `exceptions` or outside its `workspaces`."""
        if self._decision is None:
            is_listed = self.entries and self._is_whole
            self._decision = self._get_listed_decision() if is_listed else self._compute_decision()
        return self._decision

    @property
    def state(self) -> ConnectorState:
        if self._state is None:
            self._state = self._compute_state()
        return self._state

    def _compute_state(self) -> ConnectorState:
        if (decision := self.decision).code != "ask_api":
            return _STATE_BY_MODE[decision.mode]
        calls = self.seen.calls if self.seen else {}
        # If it has had only samples, the API does not accept its token as an API key.
        return "pending" if "sample" in calls and "live" not in calls else "ask_api"

    @property
    def has_undecided_scopes(self) -> bool:
        """Whether it is pending, and no approver has set its scopes."""
        return self.state == "pending" and not (self.approval and self.approval.scopes is not None)

    @property
    def is_api_key(self) -> bool:
        """Whether it is a workspace's own key, which needs no approval."""
        return self.decision.code == "api_key" or self.state == "ask_api"

    @cached_property
    def matching_entries(self) -> dict[int, Entry]:
        """Its own entries and any other that applies to some of its callers, by index in `clients`."""
        base = self._policy.base
        identities = self.list_identities()
        indexes = {index for each in identities for index in base.selector_index.find_candidates(each)}
        return {index: base.file.clients[index] for index in sorted({*indexes, *self.entries})}

    @cached_property
    def blocks(self) -> list[Block]:
        """The blocks that apply to some of its callers, committed or not."""
        policy, now = self._policy, self._evaluator.now
        identities = self.list_identities() if policy.blocks else ()
        blocks = (
            block for each in identities for block in policy.find_blocks(each, now, ignore_only_for=True)
        )
        return list(dict.fromkeys(blocks))

    @property
    def uncommitted_blocks(self) -> list[Block]:
        return [block for block in self.blocks if not self._policy.is_committed(block)]

    @cached_property
    def scoped_denials(self) -> list[ScopedDenial]:
        """The workspaces and the users whose denial a reset of this row lifts. `exceptions` has the rest."""
        own_entries = self.entries if self._is_whole else _NO_ENTRIES
        selectors = [
            entry.selector
            for index, entry in self.matching_entries.items()
            if entry.state == "denied"
            and (index in own_entries or entry.selector.value_keys <= unite_value_keys(self.selectors))
        ]
        selectors += (block.selector for block in self.uncommitted_blocks if self._is_own_block(block))
        denials = (ScopedDenial(selector.workspaces, selector.subjects) for selector in selectors)
        return list(dict.fromkeys(each for denial in denials for each in denial.split_values()))

    def has_scoped_denial(self, workspaces: Sequence[str], subjects: Sequence[str] = ()) -> bool:
        """Return whether `scoped_denials` has all of this `only_for`, which must not be empty."""
        return set(ScopedDenial(tuple(workspaces), tuple(subjects)).split_values()).issubset(
            self.scoped_denials
        )

    @property
    def is_resettable(self) -> bool:
        """Whether a reset of this row, for all workspaces and users, has an entry or a block to remove."""
        blocks = (block for block in self.blocks if not block.selector.only_for)
        return self.approval is not None or any(map(self._is_own_block, blocks))

    @cached_property
    def exceptions(self) -> list[str]:
        """A sentence for each group of its callers that does not get `decision`."""
        if self.decision.code in ("denied", "blocked"):
            return []
        sentences = [
            f"Refused for {each.format_only_for()}."
            if each.only_for and (each.kind == "connector" or self._is_own_selector(each))
            else f"Refused: {each}."
            for each in self._list_denial_selectors()
        ]
        sentences += (
            f"{entry.state.capitalize()}: {entry.selector}."
            for entry in self.matching_entries.values()
            if entry.state not in ("denied", self.state)
            and not (entry.state == "approved" and self.approval is entry)
        )
        return list(dict.fromkeys(sentences))

    @property
    def fingerprint(self) -> str:
        """A hash that changes when an entry or a block for any of its callers does."""
        parts = [*map(repr, self.matching_entries.values()), *sorted(block.key for block in self.blocks)]
        return sha256(ascii(parts).encode()).hexdigest()[:16]

    def list_identities(self) -> list[Identity]:
        """Return an identity for each value of `selectors`, each record and each listed client."""
        recorded = map(self._evaluator.get_shared_identity, self.summaries)
        listed = () if self._is_only_recorded else self._list_selector_identities()
        return [*listed, *recorded, *self._evaluator.find_listed_clients(self.id)]

    @property
    def _is_whole(self) -> bool:
        return self._given_selectors is None

    @property
    def _is_only_recorded(self) -> bool:
        """Whether its records alone say which callers it has."""
        return bool(self.summaries) and not self.entries and self._is_whole

    def _get_listed_decision(self) -> Decision:
        cache = self._evaluator.cache.by_connector_id
        if (decision := cache.get(self.id)) is None:
            decision = self._compute_decision()
            # The identity of an `id` entry has the token kind and the registration of its record.
            if not any(entry.id for entry in self.entries.values()):
                cache[self.id] = decision
        return decision

    def _compute_decision(self) -> Decision:
        if self._is_only_recorded:
            if len(self.summaries) == 1:  # Most rows.
                return self._ignore_workspace_limit(self._evaluator.decide_record(self.summaries[0]))
            decisions = list(map(self._evaluator.decide_record, self.summaries))
        else:
            decisions = [
                self._policy.decide(each, self._evaluator.now) for each in self._list_selector_identities()
            ]
        # Two products can list the same loopback URI, whose callers are counted under only one of them.
        own_decisions = [each for each in decisions if each.connector == self.id] or decisions
        return max(
            map(self._ignore_workspace_limit, own_decisions),
            key=lambda each: _ACCESS_LEVEL_BY_MODE[each.mode],
        )

    def _list_selector_identities(self) -> list[Identity]:
        return [identity for selector in self.selectors for identity in self._iterate_identities(selector)]

    def _iterate_identities(self, selector: ClientSelector) -> Iterator[Identity]:
        """Yield the identities of `selector`. A client id has its recorded token kind and registration."""
        workspace = self._policy.base.context.only_workspace
        if selector.kind == "id":
            summary = next(
                (each for each in self.summaries if each.caller.client_id == selector.values[0]), None
            )
            if summary:
                yield replace(self._evaluator.get_shared_identity(summary), client_id=selector.values[0])
                return
            if identity := self._evaluator.get_client_identity(selector.values[0]):
                yield identity
                return
        yield from selector.iterate_identities(workspace)

    def _ignore_workspace_limit(self, decision: Decision) -> Decision:
        if decision.code != "outside_workspaces" or not isinstance(decision, Sample):
            return decision
        base, restrictions = self._policy.base, decision.restrictions
        if not restrictions.workspaces or base.context.only_workspace:
            return decision
        rate = restrictions.live_rate or base.rates["live"]
        reason = "the client is approved"
        return Live(
            decision.rule,
            decision.line,
            "approved",
            reason,
            rate,
            restrictions,
            decision.machine,
            connector=decision.connector,
        )

    def _list_denial_selectors(self) -> list[ClientSelector]:
        entries = (entry for entry in self.matching_entries.values() if entry.state == "denied")
        return [
            *(entry.selector for entry in entries),
            *(block.selector for block in self.uncommitted_blocks),
        ]

    def _is_own_selector(self, selector: ClientSelector) -> bool:
        return any(map(selector.overlaps, self.selectors))

    def _is_own_block(self, block: Block) -> bool:
        # A block without a connector is the denial of one registration, which a reset of the whole removes.
        return self._is_own_selector(block.selector) or (
            self._is_whole and block.connector in (self.id, None)
        )

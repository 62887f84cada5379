"""Evaluates the policy file for an identity. `EffectivePolicy` adds the blocks. In order of precedence:

1. Any matching `denied` entry denies access. One without a selector matches if its connector's entries do.
2. A `pending` entry gives samples. An approval by `id` overrides it, unless it also selects by `id`.
3. The restrictions of all matching `approved` entries are intersected. Violating one ends the evaluation.
4. An approval gives live data to user tokens, and to machine tokens if it sets `machine`.
5. A workspace's own API key gets live data.
6. Any other caller gets `default`.
"""

from bisect import bisect
from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import date
from functools import reduce
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from gateway.auth.caller import Identity
from gateway.policy.connector_ids import assign_connector_ids
from gateway.policy.context import STANDALONE_CONTEXT, PolicyContext
from gateway.policy.decision import Code, Decision, Denied, Live, Sample
from gateway.policy.index import SelectorIndex
from gateway.policy.model import Entry, PolicyFile
from gateway.policy.redirects import find_ineligibility_reason
from gateway.policy.restrictions import UNRESTRICTED, Restrictions
from gateway.policy.selector import ClientSelector
from gateway.policy.values import Rate

DEFAULT_RATES = {"live": Rate(600, 60), "sample": Rate(120, 60)}
ONLY_WORKSPACE_RULE = "upstream.credential.workspace"
MAX_CACHED_DECISIONS = 4096

_EPOCH = date(1970, 1, 1)
# If the entries of several connectors match a caller, it is counted under the first in these orders.
_KIND_ORDER = ("id", "id_pattern", "redirect_uris", "claims")
_STATE_ORDER = ("approved", "pending", "denied")


class _Rule(NamedTuple):
    """An entry, with its location in the file."""

    name: str
    line: int | None
    entry: Entry
    expires_at: int | None
    """The Unix time at which the entry's `expires` has passed."""


def _compute_expiry_time(entry: Entry) -> int | None:
    return ((entry.expires - _EPOCH).days + 1) * 86400 if entry.expires else None


def _intersect_restrictions(rules: Sequence[_Rule]) -> Restrictions:
    return reduce(Restrictions.intersect, (rule.entry.restrictions for rule in rules), UNRESTRICTED)


class Policy:
    def __init__(
        self,
        file: PolicyFile,
        lines: Mapping[str, int],
        context: PolicyContext = STANDALONE_CONTEXT,
        path: Path = Path("policy.yaml"),
        content: bytes = b"",
    ) -> None:
        """`lines` maps each rule name to its line number in the file."""
        self.file, self.path, self.content = file, path, content
        self.hash = sha256(content).hexdigest()[:12]
        """A prefix of the SHA-256 digest of `content`, as `sha256sum` prints it."""
        self.entries_hash = _hash_without_attribution(file)
        """It ignores `decided_at` and `decided_by`, so it is equal for files with the same edits."""
        self.context = context
        self.connector_ids = assign_connector_ids(
            [(entry.connector, entry.selector) for entry in file.clients]
        )
        """The connector id of each entry."""
        self.entries_by_connector: dict[str, dict[int, Entry]] = {}
        """Each connector's entries, by index in `clients`."""
        for index, entry in enumerate(file.clients):
            self.entries_by_connector.setdefault(self.connector_ids[index], {})[index] = entry
        self._denials_by_entry: dict[int, list[int]] = defaultdict(list)
        """For each identifying entry, the indexes of its connector's denials that have no selector."""
        for index, entry in enumerate(file.clients):
            if entry.selector.kind == "connector":
                for entry_index in self.get_identifying_entries(self.connector_ids[index]):
                    self._denials_by_entry[entry_index].append(index)
        approval_indexes = {index for index, entry in enumerate(file.clients) if entry.state == "approved"}
        selectors = [entry.selector for entry in file.clients]
        self.selector_index = SelectorIndex(selectors, approval_indexes, self._denials_by_entry)
        self.redirect_entries = [entry for entry in file.clients if entry.redirect_uris]
        self.claim_paths = self.selector_index.claim_paths
        """The claims that entries match on."""
        self.states_by_selector = _get_states_by_selector(file)
        """Precomputed, so that logging the reload of a large policy does not block the event loop."""
        self._lines = lines
        approvals = (entry for entry in file.clients if entry.expires and entry.state == "approved")
        self._expiry_times = sorted(filter(None, map(_compute_expiry_time, approvals)))
        self._listed_workspaces = {context.only_workspace}.union(
            *(entry.workspaces for entry in file.clients if entry.workspaces)
        )
        self._decision_cache: dict[tuple[object, ...], Decision] = {}
        self.rates = {mode: getattr(file.rate_limits, mode) or rate for mode, rate in DEFAULT_RATES.items()}

    def get_identifying_entries(self, connector_id: str) -> dict[int, Entry]:
        """Return the entries that say which callers are the connector's, by index in `clients`.

        One with `only_for` counts only if the connector has no other, because a denial matches loosely.
        """
        entries = self.entries_by_connector.get(connector_id, {})
        with_selector = {
            index: entry for index, entry in entries.items() if entry.selector.kind != "connector"
        }
        return {index: entry for index, entry in with_selector.items() if not entry.only_for} or with_selector

    def list_selectors(self, connector_id: str) -> list[ClientSelector]:
        """Return the connector's selectors. A denied one beside others is an exception, and is omitted."""
        entries = self.get_identifying_entries(connector_id).values()
        own_entries = [entry for entry in entries if entry.state != "denied"] or entries
        return list(dict.fromkeys(entry.selector.unnarrowed for entry in own_entries))

    def find_listing_connectors(self, selector: ClientSelector) -> set[str]:
        """Return the connectors that list a value of `selector` in an entry that is not a denial."""
        return {
            self.connector_ids[index]
            for identity in selector.iterate_identities()
            for index in self.selector_index.find_candidates(identity)
            if (entry := self.file.clients[index]).state != "denied" and entry.selector.overlaps(selector)
        }

    def _select_connector(self, candidates: Sequence[int]) -> str | None:
        """Return the id that a caller is counted under, given the result of `find_candidates`."""
        ranks = []
        for index in candidates:
            entry, connector_id = self.file.clients[index], self.connector_ids[index]
            if entry.selector.kind == "connector":
                continue
            if not entry.only_for or index in self.get_identifying_entries(connector_id):
                kind_rank = len(_KIND_ORDER) if entry.only_for else _KIND_ORDER.index(entry.selector.kind)
                state_rank = _STATE_ORDER.index(entry.state)
                ranks.append((kind_rank, state_rank, len(entry.selector.values), connector_id))
        return min(ranks)[-1] if ranks else None

    def decide(self, identity: Identity, now: float) -> Decision:
        candidates, workspace = self.selector_index.find_candidates(identity), identity.workspace
        indexes = self.selector_index.apply_only_for(candidates, identity) if candidates else ()
        # The key contains only what `_evaluate_entries` distinguishes, so many callers share a decision.
        workspace_key = workspace if workspace in self._listed_workspaces else bool(workspace)
        key = (*candidates, identity.kind, *indexes, workspace_key, bisect(self._expiry_times, now))
        if (decision := self._decision_cache.get(key)) is None:
            if len(self._decision_cache) >= MAX_CACHED_DECISIONS:
                self._decision_cache.clear()
            decision = self._evaluate_entries(indexes, identity, now)
            if connector_id := self._select_connector(candidates):
                decision = _attribute_decision(decision, connector_id)
            self._decision_cache[key] = decision
        return decision

    def identify_connector(self, identity: Identity) -> str:
        """Return the id that `identity` is counted under."""
        return self.decide(identity, 0).connector or self.context.known_connectors.identify_unlisted(identity)

    def _evaluate_entries(self, indexes: Sequence[int], identity: Identity, now: float) -> Decision:
        approvals: list[_Rule] = []
        pending_rules: list[_Rule] = []
        for index in indexes:
            name, entry = f"clients[{index}]", self.file.clients[index]
            rule = _Rule(name, self._lines.get(name), entry, _compute_expiry_time(entry))
            if rule.entry.state == "denied":
                qualifier = "for this workspace or user" if rule.entry.only_for else ""
                reason = f"the client is denied {qualifier}".strip()
                return Denied(rule.name, rule.line, "denied", reason, message=rule.entry.message)
            (approvals if rule.entry.state == "approved" else pending_rules).append(rule)
        for rule in pending_rules:
            if rule.entry.id or not any(approval.entry.id for approval in approvals):
                # A pending entry's other restrictions do not apply.
                entry_rate = _intersect_restrictions(pending_rules).sample_rate
                rate = entry_rate or self.rates["sample"]
                restrictions = Restrictions(sample_rate=entry_rate)
                reason, message = "the client is pending", rule.entry.message
                return Sample(rule.name, rule.line, "pending", reason, rate, restrictions, message=message)
        decision = self._evaluate_approvals(identity, approvals, now)
        if (
            self.context.only_workspace
            and isinstance(decision, Live)
            and identity.workspace != self.context.only_workspace
        ):
            reason = "the API credential is another workspace's"
            return Denied(ONLY_WORKSPACE_RULE, None, "other_workspace", reason)
        return decision

    def find_matching_entries(self, identity: Identity) -> dict[int, Entry]:
        """Return the entries that match `identity`, by index in `clients`."""
        return {index: self.file.clients[index] for index in self.selector_index.find_matches(identity)}

    def needs_registration(self, identity: Identity, now: float) -> bool:
        """Return whether the client's registration, which could not be read, could change the decision."""
        states = {entry.state for entry in self.redirect_entries if entry.selector.matches_only_for(identity)}
        if any(
            self.file.clients[denial_index].selector.matches_only_for(identity)
            for index, denial_indexes in self._denials_by_entry.items()
            if self.file.clients[index].redirect_uris
            for denial_index in denial_indexes
        ):
            states.add("denied")
        code = self.decide(identity, now).code
        if code == "denied":
            return False
        if "denied" in states:
            return True
        if code == "pending":
            return False
        has_id_entry = any(entry.id for entry in self.find_matching_entries(identity).values())
        return ("pending" in states and not has_id_entry) or (
            "approved" in states and identity.kind == "user"
        )

    def is_selector_denied(self, selector: ClientSelector) -> bool:
        """Return whether the file denies every caller that `selector` matches."""
        return all(
            self.decide(identity, 0).code == "denied"
            for workspace in selector.workspaces or [None]
            for subject in selector.subjects or [None]
            for identity in selector.iterate_identities(workspace, subject)
        )

    def get_next_expiry(self, now: float) -> int | None:
        """Return the first Unix time after `now` at which an approval expires, if any."""
        return next(iter(self._expiry_times[bisect(self._expiry_times, now) :]), None)

    def find_redirect_mismatch_reasons(self, identity: Identity) -> dict[int, str]:
        """Return the reason, by entry index, why each approval of a registered URI does not match."""
        if not identity.registration:
            return {}
        approvals_by_uri = self.selector_index.find_approvals_by_uri(identity.registration)
        reasons = {}
        for index in sorted(set[int]().union(*approvals_by_uri.values())):
            if unlisted_uris := [uri for uri, indexes in approvals_by_uri.items() if index not in indexes]:
                reasons[index] = f"it also redirects to {', '.join(unlisted_uris)}"
            elif reason := find_ineligibility_reason(identity.registration):
                reasons[index] = reason
            elif identity.kind != "user":
                reasons[index] = "its token is not a user's"
        return reasons

    def _evaluate_approvals(self, identity: Identity, approvals: Sequence[_Rule], now: float) -> Decision:
        excluding_rule = covering_rule = None
        for rule in approvals:
            if rule.expires_at is not None and now >= rule.expires_at:
                reason = f"the approval expired after {rule.entry.expires}"
                return self._build_default_decision("expired", reason, rule)
            if rule.entry.workspaces is not None and identity.workspace not in rule.entry.workspaces:
                excluding_rule = excluding_rule or rule
            if identity.kind == "user" or (identity.kind == "machine" and rule.entry.machine):
                covering_rule = covering_rule or rule
        restrictions = _intersect_restrictions(approvals)
        machine = any(rule.entry.machine for rule in approvals)
        if excluding_rule:
            reason = "the approval does not cover this workspace"
            rate = restrictions.sample_rate or self.rates["sample"]
            return Sample(
                excluding_rule.name,
                excluding_rule.line,
                "outside_workspaces",
                reason,
                rate,
                restrictions,
                machine,
                message=excluding_rule.entry.message,
            )
        rate = restrictions.live_rate or self.rates["live"]
        if covering_rule:
            reason = "the client is approved"
            return Live(
                covering_rule.name, covering_rule.line, "approved", reason, rate, restrictions, machine
            )
        return self._evaluate_unapproved_token(identity, bool(approvals), rate, restrictions)

    def _evaluate_unapproved_token(
        self, identity: Identity, has_approval: bool, rate: Rate, restrictions: Restrictions
    ) -> Decision:
        """Decide for a token that no approval covers. It is live only as a workspace's own API key."""
        if identity.kind == "other":
            reason = "the token is neither a user's nor a machine's"
            return self._build_default_decision("unknown_kind", reason)
        if identity.kind == "machine":
            line = self._lines.get("api_keys")
            if self.file.api_keys == "workspace_claim" and identity.workspace:
                return Live("api_keys", line, "api_key", "a workspace's own API key", rate, restrictions)
            if self.file.api_keys == "ask_api":
                reason = "the API knows no such API key"
                fallback = Sample("api_keys", line, "not_api_key", reason, self.rates["sample"])
                reason = "the API decides whether this is an API key"
                return Live("api_keys", line, "ask_api", reason, rate, restrictions, fallback=fallback)
        if has_approval:
            return self._build_default_decision("users_only", "the approval covers only users' tokens")
        return self._build_default_decision("no_entry", "no entry matches")

    def _build_default_decision(self, code: Code, reason: str, rule: _Rule | None = None) -> Decision:
        name, line = (rule.name, rule.line) if rule else ("default", self._lines.get("default"))
        message = rule.entry.message if rule else None
        if self.file.default == "denied":
            return Denied(name, line, code, reason, message=message)
        return Sample(name, line, code, reason, self.rates["sample"], message=message)


def _attribute_decision(decision: Decision, connector_id: str) -> Decision:
    if isinstance(decision, Live) and decision.fallback:
        decision = replace(decision, fallback=replace(decision.fallback, connector=connector_id))
    return replace(decision, connector=connector_id)


def _get_states_by_selector(file: PolicyFile) -> dict[str, str]:
    """Return each selector's state. If several entries have the same selector, the strictest applies."""
    entries_by_strictness = (
        entry for state in ("approved", "pending", "denied") for entry in file.clients if entry.state == state
    )
    return {"(default)": file.default} | {str(entry.selector): entry.state for entry in entries_by_strictness}


def _hash_without_attribution(file: PolicyFile) -> str:
    excluded = {"clients": {"__all__": {"decided_by", "decided_at"}}}
    return sha256(file.model_dump_json(exclude=excluded).encode()).hexdigest()

"""Evaluates the policy for a simulated caller, for `explain` and for the policy tests."""

import math
from collections.abc import Iterable

from gateway.auth.caller import Identity, Registration
from gateway.policy.decision import Decision, Denied
from gateway.policy.effective import EffectivePolicy
from gateway.policy.engine import Policy
from gateway.policy.model import Expectation


def simulate_identity(
    policy: Policy,
    client_id: str,
    workspace: str | None,
    claims: Iterable[tuple[str, str]],
    *,
    machine: bool,
    subject: str | None = None,
    redirect_uris: Iterable[str] = (),
) -> Identity:
    """Build an identity. As in a real token, `workspace` and the workspace claim imply each other."""
    values_by_path: dict[str, list[str]] = {}
    for path, value in claims:
        values_by_path.setdefault(path, []).append(value)
    claimed_workspaces = [
        values_by_path[path][0] for path in policy.context.workspace_claims if path in values_by_path
    ]
    workspace = workspace or next(
        iter(claimed_workspaces), None if machine else policy.context.only_workspace
    )
    if workspace and policy.context.workspace_claims and not claimed_workspaces:
        values_by_path[policy.context.workspace_claims[0]] = [workspace]
    registration = Registration(uris) if (uris := tuple(redirect_uris)) else None
    return Identity(
        client_id, "machine" if machine else "user", workspace, values_by_path, subject, registration
    )


def build_test_identity(policy: Policy, test: Expectation) -> Identity:
    return simulate_identity(
        policy,
        test.client,
        test.workspace,
        test.claims.items(),
        machine=test.machine,
        subject=test.subject,
        redirect_uris=test.redirect_uris,
    )


def decide_call(
    policy: Policy | EffectivePolicy, identity: Identity, required_scopes: frozenset[str], now: float
) -> Decision:
    """Return the decision for a call that needs `required_scopes`, assuming that the token has them."""
    decision = policy.decide(identity, now)
    if isinstance(decision, Denied) or not decision.restrictions.has_withheld_scope(required_scopes):
        return decision
    withheld_scopes = ", ".join(sorted(required_scopes.difference(decision.restrictions.scopes or ())))
    reason = f"the policy withholds {withheld_scopes}"
    return Denied(decision.rule, decision.line, "scope_withheld", reason, connector=decision.connector)


def find_contradicting_decision(
    policy: Policy, test: Expectation, required_scopes: frozenset[str], now: float
) -> Decision | None:
    """Return the decision at `now` if `test` fails, or None if it passes.

    It also passes if it holds with no approval expired, so an expiry never invalidates the policy file.
    """
    identity = build_test_identity(policy, test)
    current, unexpired = (decide_call(policy, identity, required_scopes, time) for time in (now, -math.inf))
    return None if test.expect in (current.mode, unexpired.mode) else current

"""Finds the clients, workspaces and users of a change that are not in the policy and have never called."""

from collections.abc import Sequence

from gateway.approvals.changes import Change, Target
from gateway.common.errors import suggest_choice
from gateway.policy.engine import Policy
from gateway.state.store import Store

_NOUN_BY_KIND = {"id": "id", "id_pattern": "id pattern", "redirect_uris": "redirect URI", "claims": "claims"}


def describe_unseen_clients(targets: Sequence[Target]) -> list[str]:
    return [
        f"No client has called with the {_NOUN_BY_KIND[selector.kind]} {selector.format_values()!r}."
        for target in targets
        if not target.row_ids
        for selector in target.selectors
    ]


async def describe_unseen_names(store: Store | None, policy: Policy, change: Change) -> list[str]:
    """Return a sentence for each unseen workspace and user. Raises StateError."""
    known_workspaces = list_policy_workspaces(policy)
    listed_subjects = {subject for entry in policy.file.clients for subject in entry.selector.subjects}
    named_workspaces = (*change.workspaces, *(change.terms.get("workspaces") or ()))
    workspaces = [each for each in named_workspaces if each not in known_workspaces]
    subjects = [each for each in change.subjects if each not in listed_subjects]
    if store:
        workspaces = await store.connectors.find_unseen_workspaces(workspaces)
        subjects = await store.connectors.find_unseen_subjects(subjects)
        known_workspaces.update(await store.connectors.list_workspaces() if workspaces else ())
    sentences = []
    for workspace in workspaces:
        hint = f" {suggest_choice(workspace, sorted(known_workspaces))}" if known_workspaces else ""
        hint += " To name several, separate them with commas." if " " in workspace else ""
        sentences.append(f"No call has come from the workspace {workspace!r}.{hint}")
    for subject in subjects:
        hint = " It was taken as one user. Name each user separately." if {",", " "} & set(subject) else ""
        sentences.append(f"No call has come from the user {subject!r}.{hint}")
    return sentences


def list_policy_workspaces(policy: Policy) -> set[str]:
    return {
        each
        for entry in policy.file.clients
        for each in (*(entry.workspaces or ()), *entry.selector.workspaces)
    }

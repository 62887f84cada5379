"""`explain`: simulates one caller, under the policy on disk and the blocks in the store."""

import json
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import typer
from msgspec.structs import replace

from gateway.approvals import formatters
from gateway.approvals.connector_list import ConnectorList
from gateway.approvals.errors import EditError
from gateway.approvals.lookup import find_text
from gateway.auth.caller import Identity
from gateway.cli.clients.context import CliContext, print_lines, print_restrictions, print_to_stderr
from gateway.common.errors import suggest_choice
from gateway.policy.decision import Denied
from gateway.policy.effective import EffectivePolicy
from gateway.policy.lint import lint_hidden_paths
from gateway.policy.model import has_wildcard_segment
from gateway.policy.simulate import decide_call, simulate_identity
from gateway.runtime.startup import exit_with_error
from gateway.state.store import StateError


class ExplainOptions(NamedTuple):
    client: str | None
    redirect_uris: Sequence[str]
    tool: str | None
    workspace: str | None
    subject: str | None
    claims: Sequence[str]
    machine: bool


def print_explanation(config_path: Path, options: ExplainOptions, *, as_json: bool) -> None:
    client, uris, tool, workspace, subject, _, machine = options
    if client is None and not uris:
        exit_with_error("Give --client, --redirect-uri or both.")
    context = CliContext(config_path)
    tools = dict(context.config.tools or {})
    if tool is not None and tool not in tools:
        exit_with_error(f"--tool: there is no tool {tool!r}. {suggest_choice(tool, tools)}")
    claims = [_parse_claim(pair) for pair in options.claims]
    connectors = _load_connectors(context, client)
    policy, named = connectors.policy, _find_named_identity(connectors, client)
    client_id = named.client_id if named else client or ""
    claims += ((path, values[0]) for path, values in (named.claims.items() if named else ()))
    identity = simulate_identity(
        policy.base, client_id, workspace, claims, machine=machine, subject=subject, redirect_uris=uris
    )
    identity = identity if uris else replace(identity, registration=named.registration if named else None)
    policy = _add_workspace_denials(context, policy, identity.workspace)
    decision = decide_call(policy, identity, tools[tool].scopes if tool else frozenset(), time.time())
    # A block overrides the policy file, so a "blocked" decision is correct even if the file is invalid.
    if context.policy_errors and decision.code != "blocked":
        exit_with_error(*context.policy_errors)
    print_to_stderr(*context.policy_errors)
    entries, blocks = policy.base.find_matching_entries(identity), policy.find_blocks(identity, time.time())
    if as_json:
        output = {
            "connector": policy.base.identify_connector(identity),
            "client": client,
            "redirect_uris": identity.registration and identity.registration.redirect_uris,
            "tool": tool,
            **formatters.convert_decision_to_json(decision),
            "entries": [
                {"rule": f"clients[{index}]", "match": entry.selector.format_values(), "state": entry.state}
                for index, entry in entries.items()
            ],
            "blocks": [formatters.convert_block_to_json(policy, block, config_path) for block in blocks],
            "near_misses": {
                f"clients[{index}]": cause
                for index, cause in policy.base.find_redirect_mismatch_reasons(identity).items()
            },
        }
        typer.echo(json.dumps(output, indent=2))
        return
    caller = ", ".join(uris) if client is None else client
    print_lines(f"{caller}{f', calling {tool},' if tool else ''} {formatters.format_decision(decision)}")
    print_lines(f"Connector: {policy.base.identify_connector(identity)}", indent="  ")
    print_restrictions(decision)
    for index, entry in entries.items():
        only_for = f" for {entry.selector.format_only_for()}" if entry.only_for else ""
        print_lines(
            f"Matches clients[{index}]: {entry.selector.format_values()} is {entry.state}{only_for}",
            indent="  ",
        )
    print_lines(*formatters.format_near_misses(policy.base, identity), indent="  ")
    for block in blocks:
        print_lines(*context.describe_block(policy, block), indent="  ")
    print_lines(
        *_describe_assumptions(options, identity, has_redirect_entries=bool(policy.base.redirect_entries))
    )
    if context.config.tools and not isinstance(decision, Denied):
        notes = lint_hidden_paths(decision.restrictions.hide, context.config.tools.row_paths)
        print_lines(*(f"Note: {note}" for note in notes))


def _parse_claim(pair: str) -> tuple[str, str]:
    path, separator, value = pair.partition("=")
    if not (path and separator):
        exit_with_error(f"--claim: write a name and a value, such as ext.connector=acme, not {pair!r}.")
    return path, value


def _load_connectors(context: CliContext, client: str | None) -> ConnectorList:
    try:
        return context.load_connectors([client] if client else [])
    except StateError as error:
        print_to_stderr(f"Warning: continuing without blocks and registrations: {error}")
        return ConnectorList(context.load_policy(()), (), time.time())


def _add_workspace_denials(
    context: CliContext, policy: EffectivePolicy, workspace: str | None
) -> EffectivePolicy:
    if workspace is None and policy.base.context.reads_workspaces:
        return policy
    index = None
    with suppress(StateError):  # `_load_connectors` has warned of it.
        index = context.query_store(lambda store: store.workspace_denials.load_index(workspace))
    return EffectivePolicy(policy.base, policy.blocks, denials=index)


def _find_named_identity(connectors: ConnectorList, text: str | None) -> Identity | None:
    """Return a caller of the connector that `text` names. None means a client id that has not called."""
    if text is None or text in connectors.clients:
        return connectors.evaluator.get_client_identity(text or "")
    if has_wildcard_segment(text):
        return None
    try:
        row, selector = find_text(connectors, text)
    except EditError as error:
        exit_with_error(f"{text} fits several connectors. Give --client one of their ids:", *error.details)
    return row.list_identities()[0] if row and not selector else None


def _describe_assumptions(
    options: ExplainOptions, identity: Identity, *, has_redirect_entries: bool
) -> Iterator[str]:
    if options.redirect_uris:
        yield "Assumed a verified registration that is for users only."
    elif identity.registration:
        uris = ", ".join(identity.registration.redirect_uris) or "no redirect URI"
        yield f"Used the redirect URIs on record: {uris}."
    elif has_redirect_entries:
        yield "Assumed no registration, since none is on record. Name its URIs with --redirect-uri."
    if not options.machine:
        yield "Assumed a user's token. Add --machine for a machine's."
    if not options.workspace:
        assumed = f"workspace {identity.workspace}" if identity.workspace else "no workspace"
        yield f"Assumed {assumed}. Name one with --workspace."

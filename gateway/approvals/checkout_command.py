"""Formats a change as the shell command that makes it in a Git checkout of the policy."""

import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from gateway.approvals.changes import Actor, Change, Target
from gateway.approvals.terms import join_items
from gateway.policy.blocks import Block
from gateway.policy.connector_ids import is_policy_id
from gateway.policy.effective import EffectivePolicy
from gateway.policy.selector import ClientSelector


def format_checkout_command(change: Change, targets: Sequence[Target], config_path: Path) -> str:
    """Return the lines to run. A checkout has no records, so they name only what its policy or they list."""
    argument_lists = (
        _iterate_arguments(change, target.connector, selector, config_path)
        for target in targets
        for selector in (target.selectors if target.has_new_values or not target.is_whole else [None])
    )
    return "\n".join(_format_command(change, arguments) for arguments in argument_lists)


def format_block_command(policy: EffectivePolicy, block: Block, config_path: Path) -> str:
    """Return the command that commits `block` to the policy file."""
    selector, terms = block.selector, {"note": block.note, "message": block.message}
    terms = {key: text for key, text in terms.items() if text}
    change = Change("deny", (), Actor(block.by or "unknown"), terms, selector.workspaces, selector.subjects)
    is_listed = any(map(selector.overlaps, policy.base.list_selectors(block.connector or "")))
    # The policy may have given the block's selector to a connector with another id.
    has_other_id = any(
        policy.base.decide(each, 0).connector not in (None, block.connector)
        for each in selector.iterate_identities()
    )
    connector_id = block.connector if is_listed or not has_other_id else None
    return _format_command(
        change, _iterate_arguments(change, connector_id, None if is_listed else selector, config_path)
    )


def _format_command(change: Change, arguments: Iterator[str]) -> str:
    return f"signalraven-gateway clients {change.action} {' '.join(map(_quote_argument, arguments))}"


def _iterate_arguments(
    change: Change, connector_id: str | None, selector: ClientSelector | None, config_path: Path
) -> Iterator[str]:
    values = selector.values if selector and selector.kind != "claims" else ()
    positional = values if selector and selector.kind != "redirect_uris" else ()
    # A client can choose its id, and one that starts with a dash would be parsed as an option.
    needs_separator = any(value.startswith("-") for value in positional)
    yield from () if needs_separator else positional
    yield from (f"--redirect-uri={uri}" for uri in (() if positional else values))
    if selector and selector.kind == "id":
        yield "--exact"
    elif any("*" in value.split("/") for value in values):
        yield "--wildcard"
    yield from [f"--connector={connector_id}"] if connector_id else ()
    yield from (f"--only-workspace={join_items([workspace])}" for workspace in change.workspaces)
    yield from (f"--only-subject={subject}" for subject in change.subjects)
    for key, value in change.terms.items():
        option = key.replace("_", "-")
        if key in ("machine", "native"):
            yield f"--{option}" if value else f"--no-{option}"
        elif value is None:
            yield f"--lift={option}"
        else:
            yield f"--{option}={value if isinstance(value, str) else join_items(value)}"
    yield from (f"--include={each}" for each in sorted(change.included_ids) if is_policy_id(each))
    if change.update_tests and change.action != "deny":
        yield "--update-tests"
    yield from (f"--by={change.actor}", "--file-only")
    # An absolute path is valid only on this machine.
    if not config_path.is_absolute() and config_path != Path("config/gateway.yaml"):
        yield f"--config={config_path}"
    yield from ("--", *positional) if needs_separator else ()


def _quote_argument(argument: str) -> str:
    """Quote `argument` for a shell, and escape it if a terminal or a page would not show it exactly."""
    if argument.isprintable():
        return shlex.quote(argument)
    return "$'" + "".join(f"\\x{byte:02x}" for byte in argument.encode(errors="replace")) + "'"

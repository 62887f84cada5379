"""`serve`, and `check`, which validates the same files without serving."""

from typing import Annotated

import typer

from gateway.cli.options import ConfigOption
from gateway.common.printable import escape_unprintable, format_count
from gateway.runtime.serve import serve_from_config
from gateway.runtime.startup import DEFAULT_CONFIG, exit_on_config_error


def check_config(
    config: ConfigOption = DEFAULT_CONFIG,
    policy_only: Annotated[
        bool, typer.Option("--policy-only", help="Check only the policy and the tools. Needs no secrets.")
    ] = False,
) -> None:
    """Load everything as serve would, and report every problem."""
    from gateway.config.load import load_policy_only, load_snapshot
    from gateway.policy.lint import lint_policy

    with exit_on_config_error():
        if policy_only:
            (tools, policy), warning = load_policy_only(config), None
        else:
            snapshot = load_snapshot(config)
            tools, policy, warning = snapshot.tools, snapshot.policy, snapshot.config.audience_warning
    policy_file = policy.file
    for note in filter(None, [warning, *lint_policy(policy_file, tools.row_paths)]):
        typer.echo(escape_unprintable(f"Note: {note}"))
    counts = {
        "tool": len(tools),
        "client rule": len(policy_file.clients),
        "policy test": len(policy_file.tests),
    }
    summary = ", ".join(format_count(count, noun) for noun, count in counts.items())
    typer.echo(f"OK: {summary} (policy {policy.hash}).")


def serve_gateway(config: ConfigOption = DEFAULT_CONFIG) -> None:
    """Serve MCP until SIGTERM or Ctrl-C."""
    serve_from_config(config)

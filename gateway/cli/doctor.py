"""`doctor`: reads an optional token from standard input, and prints each finding when its check completes."""

import json
import re
import shutil
import sys
import textwrap
from collections import Counter
from dataclasses import asdict
from getpass import getpass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gateway.cli.options import ConfigOption, JsonOption
from gateway.common.printable import escape_unprintable, format_count
from gateway.runtime.startup import DEFAULT_CONFIG, exit_with_error

if TYPE_CHECKING:
    from gateway.doctor.findings import Finding


def _allow_extra_arguments(context: typer.Context, token: str | None) -> str | None:
    """Let `run_doctor` reject extra arguments. typer's error would print them, and one may be a token."""
    context.allow_extra_args = True
    return token


TokenOption = Annotated[
    str | None,
    typer.Option(
        metavar="-",
        callback=_allow_extra_arguments,
        help="Read an access token from standard input, and try it.",
    ),
]

# A token, with the optional header name, scheme and quotes of the header or JSON that it was copied from.
_PASTED_TOKEN = re.compile(r"""(?ai)\s*(?:authorization:\s*)?["']?(?:bearer\s+)?([!#-&(-z|~]+)["']?\s*""")
_COLOURS = {"ok": "green", "warn": "yellow", "fail": "red", "skip": None}
_INDENT = " " * 20
_MAX_LINES = 12  # An issuer's error message can be of any length.


def run_doctor(
    context: typer.Context,
    config: ConfigOption = DEFAULT_CONFIG,
    token: TokenOption = None,
    as_json: JsonOption = False,
) -> None:
    """Try a deployment end to end, and say what to fix."""
    if token not in (None, "-"):
        exit_with_error(
            "--token takes only '-', and reads standard input: an argument shows in `ps` and in history."
        )
    if context.args:
        exit_with_error(
            "doctor takes no arguments. Name the config with --config, and pipe a token to --token -."
        )
    access_token = _read_token() if token else None

    import asyncio

    import structlog

    # Discard log lines, which would duplicate the findings.
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())
    findings = asyncio.run(_collect_findings(config, access_token, print_each=not as_json))
    counts = Counter(finding.status for finding in findings)
    if as_json:
        typer.echo(json.dumps({"ok": not counts["fail"], "findings": list(map(asdict, findings))}, indent=2))
    else:
        typer.echo(f"\n{format_count(counts['fail'], 'failure')}, {format_count(counts['warn'], 'warning')}.")
    raise typer.Exit(1 if counts["fail"] else 0)


def _read_token() -> str:
    if not sys.stdin:
        exit_with_error("Standard input is closed, so it cannot hold a token.")
    # Prompt before the slow imports, or the terminal would echo a token that is pasted during them.
    text = getpass("Access token (not shown): ") if sys.stdin.isatty() else None

    from gateway.auth.verifier import MAX_TOKEN_LENGTH
    from gateway.doctor.findings import MIN_TOKEN_LENGTH

    if text is None:
        text = sys.stdin.buffer.read(2 * MAX_TOKEN_LENGTH).decode("utf-8-sig", "replace")
    match = _PASTED_TOKEN.fullmatch(text)
    if not match or not MIN_TOKEN_LENGTH <= len(match[1]) <= MAX_TOKEN_LENGTH:
        exit_with_error(
            f"Standard input must hold one token: {MIN_TOKEN_LENGTH} to {MAX_TOKEN_LENGTH} ASCII characters.",
            "From an issuer's JSON response, extract it with: jq -r .access_token",
            "If that prints null, the issuer refused the request, and its response says why.",
        )
    return match[1]


async def _collect_findings(config: Path, token: str | None, *, print_each: bool) -> list["Finding"]:
    from gateway.doctor.steps import run_checks

    findings = []
    async for finding in run_checks(config, token):
        findings.append(finding)
        if print_each:
            _print_finding(finding)
    return findings


def _print_finding(finding: "Finding") -> None:
    status = typer.style(f"{finding.status:<5}", fg=_COLOURS[finding.status], bold=True)
    typer.echo(f"{status} {finding.step:<13} {_wrap_text(finding.message)}")
    if finding.fix:
        typer.echo(_INDENT + _wrap_text(f"Fix: {finding.fix}"))
    if finding.command:
        typer.echo(_INDENT + escape_unprintable(finding.command))  # Not wrapped, so that it can be pasted.
    if finding.auth_block:
        # Not indented, so that it can be pasted. The YAML writer has escaped it.
        typer.echo(f"\n{finding.auth_block}")


def _wrap_text(text: str) -> str:
    width = max(shutil.get_terminal_size().columns - len(_INDENT), 60)
    lines = textwrap.wrap(
        escape_unprintable(text), width, break_long_words=False, break_on_hyphens=False, max_lines=_MAX_LINES
    )
    return f"\n{_INDENT}".join(lines)

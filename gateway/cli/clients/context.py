"""Access to the files and the state store for commands, which tolerates unset secrets and invalid files."""

import asyncio
import getpass
import os
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import TypeVar

import structlog
import typer
from structlog.processors import JSONRenderer, TimeStamper, add_log_level
from structlog.typing import Processor

from gateway.approvals import formatters
from gateway.approvals.checkout_command import format_block_command
from gateway.approvals.connector_list import ConnectorList
from gateway.common.errors import ConfigError
from gateway.common.files import FileReader
from gateway.common.printable import escape_unprintable
from gateway.config.load import read_config_and_tools
from gateway.policy.blocks import Block
from gateway.policy.decision import Decision
from gateway.policy.effective import EffectivePolicy
from gateway.policy.engine import Policy
from gateway.policy.model import PolicyFile
from gateway.runtime.startup import exit_with_error
from gateway.state.store import StateError, Store

T = TypeVar("T")

LOG_PROCESSORS: list[Processor] = [TimeStamper("iso"), add_log_level, JSONRenderer()]


class CliContext:
    def __init__(self, config_path: Path, *, file_only: bool = False) -> None:
        """Read the config. With `file_only`, do not warn about unset secrets: a checkout has none."""
        try:
            _, self.config = read_config_and_tools(config_path, FileReader())
        except ConfigError as error:
            hint = "To deny a client meanwhile, edit the policy by hand: a running gateway still applies it."
            exit_with_error(*error.problems, "The policy cannot be found, and nothing was changed.", hint)
        if self.config.problems and not (file_only and self.config.tools):
            missing = "the gateway's own settings" if self.config.tools else "the tools"
            print_to_stderr(f"Warning: continuing without {missing}. {self.config.problems[0]}")
        self.policy_errors: list[object] = []
        """The error lines that `load_policy` sets if the policy file is invalid."""
        # structlog writes to stdout by default, which would corrupt the --json output.
        if not structlog.is_configured():
            structlog.configure(LOG_PROCESSORS, logger_factory=lambda: structlog.PrintLogger(sys.stderr))

    def warn_if_store_is_missing(self) -> None:
        if self.config.state and self.config.state.is_missing_file:
            cause = "Either no gateway has run, or it cannot write there or keeps its state elsewhere."
            print_to_stderr(f"There is no state file at {self.config.state.path}. {cause}")

    @asynccontextmanager
    async def open_store(self) -> AsyncIterator[Store | None]:
        """Yield the store, or None if its file is missing.

        The file is not created here, because the gateway's user might lack permission to open it.
        """
        location = self.config.state
        store = Store(location) if location and not location.is_missing_file else None
        if store:
            store.outbox.is_enabled = self.config.has_webhook
        try:
            yield store
        finally:
            if store:
                await store.close()

    def query_store(self, query: Callable[[Store], Awaitable[T]]) -> T | None:
        """Return the result of `query`, or None if there is no state file. Raises StateError."""
        if self.config.state is None:
            raise StateError(f"`state` in {self.config.path} cannot be read")

        async def run_query() -> T | None:
            async with self.open_store() as store:
                return await query(store) if store else None

        return asyncio.run(run_query())

    def load_policy(self, blocks: Iterable[Block]) -> EffectivePolicy:
        """Return the policy with `blocks`. An invalid file counts as empty, and sets `policy_errors`."""
        try:
            policy = self.config.load_policy(FileReader())
        except ConfigError as error:
            policy = Policy(PolicyFile(version=1), {}, self.config.policy_context)
            self.policy_errors = [
                *error.problems,
                "A running gateway rejects this policy, and keeps its last good one.",
            ]
        return EffectivePolicy(policy, blocks)

    def load_connectors(self, client_ids: Sequence[str]) -> ConnectorList:
        """Return every connector, with the records of `client_ids`. Raises StateError."""
        policy = self.load_policy(self.query_store(lambda store: store.blocks.list_active()) or ())
        connectors = self.query_store(lambda store: ConnectorList.load(store, policy, client_ids))
        return connectors or ConnectorList(policy, (), time.time())

    def describe_block(self, policy: EffectivePolicy, block: Block) -> list[str]:
        """Return a line about `block`, and one with the command that commits it if the file lacks it."""
        if policy.is_committed(block):
            return [formatters.format_block(block)]
        command = format_block_command(policy, block, self.config.path)
        instruction = (
            "The policy does not load. It must hold this edit:"
            if self.policy_errors
            else "The policy lacks it. To commit it:"
        )
        return [formatters.format_block(block), f"  {instruction} {command}"]


def get_login_name() -> str:
    with suppress(KeyError, OSError):  # A container's uid often has no passwd entry.
        return getpass.getuser()
    return str(os.getuid())


def print_lines(*lines: object, indent: str = "") -> None:
    for line in lines:
        typer.echo(indent + escape_unprintable(line))


def print_to_stderr(*lines: object) -> None:
    for line in lines:
        typer.echo(escape_unprintable(line), err=True)


def print_restrictions(decision: Decision) -> None:
    restrictions = formatters.format_decision_restrictions(decision)
    print_lines(*(f"{label}: {text}" for label, text in restrictions.items()), indent="  ")

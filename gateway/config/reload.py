"""Reloads changed files, and keeps the last valid version of any that is rejected.

The policy has priority: if the other files are invalid or incompatible with it, it is applied with their last
valid versions.
"""

import asyncio
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

from gateway.common.errors import ConfigError, Problem
from gateway.common.files import FileReader, read_file_stamp
from gateway.config.load import read_config_and_tools
from gateway.config.renames import RenameMonitor
from gateway.config.snapshot import Snapshot
from gateway.config.watch import FileWatcher
from gateway.policy.deferral import find_lifted_restrictions
from gateway.policy.load import read_policy

POLL_SECONDS = 0.15
FILES_PER_SECOND = 1000  # Caps the poll rate: 1,000 fixtures every POLL_SECONDS would use 5% of a core.
MAX_DEBOUNCE_SECONDS = 0.6  # The maximum debounce delay, so that a continuously saved policy is read.
# How long a possibly partial policy file must lack a restriction before the restriction is lifted.
DEFERRAL_SECONDS = 5.0


@dataclass(frozen=True)
class ReloadResult:
    """The result of the last reload. If there are `problems`, `snapshot` is wholly or partly an older one."""

    snapshot: Snapshot
    problems: tuple[Problem, ...]
    at: float


class _Candidate(NamedTuple):
    snapshot: Snapshot
    """The newest valid config and tools. They are applied once a policy is compatible with them."""
    problems: tuple[Problem, ...] = ()
    """Errors from the latest rejected config or tools."""


class _Deferral(NamedTuple):
    """The restrictions that the policy file lacks, possibly because it is partially written."""

    lifted: frozenset[str]
    ends_at: float


class Reloader:
    """Watches the policy and the other files separately, so a denial never waits for a large catalog."""

    def __init__(self, snapshot: Snapshot, on_reload: Callable[[Snapshot, ReloadResult], None]) -> None:
        """`on_reload` receives the previous snapshot and the result."""
        self.last_result = ReloadResult(snapshot, (), time.time())
        self._on_reload = on_reload
        self._candidate = _Candidate(snapshot)
        # Initially None, to force a read: the policy may have changed since `snapshot` was loaded.
        self._attempted_candidate: _Candidate | None = None
        self._deferral: _Deferral | None = None
        self._config_paths = list(snapshot.files.stamps)
        self._config_watcher = FileWatcher(snapshot.files.stamps)
        self._policy_watcher = FileWatcher({snapshot.policy.path: read_file_stamp(snapshot.policy.path)})
        self._rename_monitor = RenameMonitor()
        self._config_lock, self._policy_lock = asyncio.Lock(), asyncio.Lock()

    async def watch_config(self) -> None:
        while True:
            min_interval = 0 if self._config_watcher.is_dirty else len(self._config_paths) / FILES_PER_SECOND
            await asyncio.sleep(max(POLL_SECONDS, min_interval))
            await self._reload_config_if_changed()

    async def watch_policy(self) -> None:
        with closing(self._rename_monitor):
            while True:
                await asyncio.sleep(POLL_SECONDS)
                await self._reload_policy_if_due()

    async def apply_pending_changes(self) -> None:
        """Reload until every change on disk is applied, deferred or rejected, for at most 3 s."""
        deadline = time.monotonic() + 3
        while True:
            await self._reload_config_if_changed()
            await self._reload_policy_if_due()
            if (
                not (self._config_watcher.is_dirty or self._policy_watcher.is_dirty)
                or time.monotonic() > deadline
            ):
                return
            await asyncio.sleep(POLL_SECONDS / 3)

    async def _reload_config_if_changed(self) -> None:
        async with self._config_lock:
            self._config_watcher.poll(self._config_paths)
            if self._config_watcher.is_dirty and not self._config_watcher.is_debouncing:
                files = FileReader()
                candidate = await asyncio.to_thread(_read_candidate, self._candidate.snapshot, files)
                if candidate != self._candidate or not files.has_transient_error:
                    self._candidate = candidate
                self._config_paths, self._config_watcher = list(files.stamps), FileWatcher(files.stamps)
                if files.has_transient_error:
                    self._config_watcher.schedule_retry()

    def _poll_policy(self) -> bool:
        paths = {self._candidate.snapshot.config.policy_path, self.last_result.snapshot.policy.path}
        has_changed = self._policy_watcher.poll(paths)
        self._rename_monitor.poll(paths)
        return has_changed

    def _is_policy_complete(self) -> bool:
        return all(self._rename_monitor.is_renamed(*each) for each in self._policy_watcher.stamps.items())

    def _should_reload_policy(self) -> bool:
        watcher = self._policy_watcher
        if watcher.is_dirty:
            return (
                self._is_policy_complete()
                or not watcher.is_debouncing
                or watcher.seconds_since_first_change > MAX_DEBOUNCE_SECONDS
            )
        return self._candidate is not self._attempted_candidate or bool(
            self._deferral and time.monotonic() >= self._deferral.ends_at
        )

    async def _reload_policy_if_due(self) -> None:
        async with self._policy_lock:
            self._poll_policy()
            if not self._should_reload_policy():
                return
            candidate, previous, files = self._candidate, self.last_result, FileReader()
            snapshot, problems = await asyncio.to_thread(
                _select_newest_valid_snapshot, candidate.snapshot, previous.snapshot, files
            )
            self._policy_watcher.mark_handled()
            # If the file changed during the read, the content may be partial.
            is_complete = not self._poll_policy() and self._is_policy_complete()
            self._attempted_candidate = candidate
            if files.has_transient_error:
                self._policy_watcher.schedule_retry()
            if problems and self._has_newer_config(candidate):
                return
            if not problems or snapshot is not previous.snapshot:
                snapshot = await self._defer_relaxed_policy(previous.snapshot, snapshot, is_complete)
            else:
                self._deferral = None
            problems = tuple(dict.fromkeys(candidate.problems + problems))
            if snapshot is not previous.snapshot or problems != previous.problems:
                self.last_result = ReloadResult(snapshot, problems, time.time())
                self._on_reload(previous.snapshot, self.last_result)

    def _has_newer_config(self, attempted: _Candidate) -> bool:
        """Return whether the config changed after `attempted`, as when a policy is saved with new tools."""
        self._config_watcher.poll(self._config_paths)
        return self._config_watcher.has_unhandled_change or attempted is not self._candidate

    async def _defer_relaxed_policy(self, serving: Snapshot, new: Snapshot, is_complete: bool) -> Snapshot:
        """Return `new`, or `serving` with `deferred` set if `new` lifts restrictions and may be partial.

        During a deferral, a caller gets the strictest decision of the serving and the deferred policies.
        """
        lifted, deferred_policies = frozenset[str](), [new.policy]
        if not is_complete and new.policy is not serving.policy:
            for older in (serving.policy, *serving.deferred):
                missing = await asyncio.to_thread(find_lifted_restrictions, older.file, new.policy.file)
                lifted |= missing
                if missing and older is not serving.policy:
                    deferred_policies.append(older)
        if lifted and not (self._deferral and self._deferral.lifted == lifted):
            self._deferral = _Deferral(lifted, time.monotonic() + DEFERRAL_SECONDS)
        if lifted and self._deferral and time.monotonic() < self._deferral.ends_at:
            return replace(serving, deferred=tuple(deferred_policies))
        self._deferral = None
        return new


def _read_candidate(newest: Snapshot, files: FileReader) -> _Candidate:
    # A ConfigMap swap changes every stamp. If no content differs, keep the snapshot and its token cache.
    with suppress(ConfigError):
        if all(files.read(path) == content for path, content in newest.files.contents.items()):
            return _Candidate(newest)
    path = newest.config.path
    try:
        config, command_config = read_config_and_tools(path, files)
    except ConfigError as error:
        return _Candidate(newest, error.problems)
    except Exception as error:  # noqa: BLE001  Otherwise the read would be retried forever, and never reported.
        return _Candidate(newest, (Problem(path, None, f"loading failed ({type(error).__name__})."),))
    if config is None or command_config.tools is None:
        return _Candidate(newest, command_config.problems)
    tools, context = command_config.tools, command_config.policy_context
    return _Candidate(replace(newest, config=config, tools=tools, policy_context=context, files=files))


def _select_newest_valid_snapshot(
    newest: Snapshot, serving: Snapshot, files: FileReader
) -> tuple[Snapshot, tuple[Problem, ...]]:
    """Return the newest valid combination of config and policy, and the problems of the newest one."""
    problems, policy = tuple[Problem, ...](), serving.policy
    newest = serving if newest.config is serving.config else newest
    for base, from_disk in dict.fromkeys([(newest, True), (serving, True), (newest, False)]):
        if serving.deferred and not from_disk:
            break  # Reloading the old policy would drop the denials of the deferred one.
        try:
            path = base.config.policy_path if from_disk else policy.path
            content = files.read(path) if from_disk else policy.content
            if base is serving and (path, content) == (policy.path, policy.content) and not serving.deferred:
                break
            new_policy = read_policy(path, content, base.policy_context)
            return replace(base, deferred=(), policy=new_policy), problems
        except ConfigError as error:
            problems = problems or error.problems
    return serving, problems

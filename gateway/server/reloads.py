"""Reports the result of a reload in the log and the metrics."""

from collections import defaultdict

import structlog

from gateway.config.model import Config
from gateway.config.reload import DEFERRAL_SECONDS, ReloadResult
from gateway.config.snapshot import Snapshot
from gateway.policy.model import PolicyFile
from gateway.policy.selector import ClientSelector
from gateway.telemetry import metrics

MAX_LOGGED_ITEMS = 100

log = structlog.get_logger()


def report_reload(startup_config: Config, previous: Snapshot, result: ReloadResult) -> None:
    current = result.snapshot
    metrics.RELOADS.labels("rejected" if result.problems else "applied").inc()
    metrics.FILES_REJECTED.set(bool(result.problems))
    if result.problems:
        log.error(
            "reload_rejected", problems=[str(problem) for problem in result.problems[:MAX_LOGGED_ITEMS]]
        )
    if current.config is not previous.config:
        active_settings, new_settings = (
            _get_startup_settings(startup_config),
            _get_startup_settings(current.config),
        )
        log.info("config_applied", tools=len(current.tools))
        if restart_keys := [key for key in active_settings if active_settings[key] != new_settings[key]]:
            log.warning("restart_needed", keys=restart_keys)
    if current.deferred and not previous.deferred:
        log.info("policy_held", hash=current.deferred[0].hash, seconds=DEFERRAL_SECONDS)
    if current.policy.content != previous.policy.content:
        old_states, new_states = previous.policy.states_by_selector, current.policy.states_by_selector
        changed_clients = [
            client for client in old_states | new_states if old_states.get(client) != new_states.get(client)
        ]
        changes = [
            {"client": client, "from": old_states.get(client), "to": new_states.get(client)}
            for client in changed_clients[:MAX_LOGGED_ITEMS]
        ]
        log.info("policy_applied", hash=current.policy.hash, changes=len(changed_clients), changed=changes)
        # A command's edit is reported too: the file does not show who saved it.
        if removed := _find_removed_denials(previous.policy.file, current.policy.file):
            denials = [
                {"client": selector.format_values(), "only_for": selector.format_only_for() or None}
                for selector in removed[:MAX_LOGGED_ITEMS]
            ]
            log.warning("denials_removed", hash=current.policy.hash, count=len(removed), denials=denials)


def _find_removed_denials(old: PolicyFile, new: PolicyFile) -> list[ClientSelector]:
    """Return the denials in `old` for which `new` has no equal or wider denial of the same clients."""
    remaining = defaultdict(list)
    for entry in new.clients:
        if entry.state == "denied":
            remaining[entry.selector.unnarrowed].append(entry.selector)
    denied = (entry.selector for entry in old.clients if entry.state == "denied")
    return [
        denial
        for denial in denied
        if not any(_is_at_least_as_wide(other, denial) for other in remaining[denial.unnarrowed])
    ]


def _is_at_least_as_wide(outer: ClientSelector, inner: ClientSelector) -> bool:
    """Return whether `outer.only_for` matches every caller that `inner.only_for` matches."""
    inner_names = inner.only_for
    return all(
        key in inner_names and set(inner_names[key]) <= set(names) for key, names in outer.only_for.items()
    )


def _get_startup_settings(config: Config) -> dict[str, object]:
    """Return the settings that are read only at startup, so that a change requires a restart."""
    admin = config.admin and config.admin.listen
    state_path = config.state.path  # One Redis URL can replace another without a restart.
    return {"listen": config.listen, "admin.listen": admin, "state": state_path, "workers": config.workers}

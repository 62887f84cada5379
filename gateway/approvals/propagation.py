"""Determines whether the running gateways have applied a change."""

import time
from collections.abc import Collection, Sequence

import aiohttp

from gateway.approvals.policy_store import PolicyStore
from gateway.common.files import read_file_stamp
from gateway.common.urls import Address
from gateway.policy.blocks import Block
from gateway.policy.engine import Policy
from gateway.policy.model import Entry
from gateway.state import confirm
from gateway.state.processes import PROCESS_ID_HEADER, ProcessStatus
from gateway.state.store import Store

MIN_LOAD_BYTES_PER_SECOND = 200_000  # A busy process loads a policy at least this fast.
PROBE_TIMEOUT_SECONDS = 2


async def wait_for_policy(
    store: Store,
    policy_store: PolicyStore,
    policy: Policy,
    connector_ids: Sequence[str],
    lifted: Collection[Block] = (),
) -> tuple[confirm.Confirmation, bool]:
    """Wait until each process has dropped `lifted` and serves `policy`, or an equivalent later version.

    A version is equivalent if it has the same entries for `connector_ids`. Return the confirmation, and
    whether a later version has superseded `policy`. Raises StateError.
    """
    accepted_hashes, last_stamp = {policy.entries_hash}, None
    deadline = time.monotonic() + _compute_reload_timeout(policy)
    while True:
        confirmation = await confirm.wait_for_confirmation(
            store,
            lifted=lifted,
            predicate=lambda process: process.entries_hash in accepted_hashes,
            timeout_seconds=confirm.EMPTY_STORE_GRACE_SECONDS,
        )
        if not confirmation.waiting:
            return confirmation, False
        # If two edits are saved within one reload interval, a process loads only the second.
        previous_stamp, last_stamp = last_stamp, read_file_stamp(policy.path)
        if (
            previous_stamp != last_stamp
            and (later_policy := await policy_store.load())
            and later_policy.entries_hash not in accepted_hashes
        ):
            if select_entries(policy, connector_ids) != select_entries(later_policy, connector_ids):
                return confirmation, True
            accepted_hashes.add(later_policy.entries_hash)
        elif time.monotonic() > deadline:
            return confirmation, False


def have_policies_diverged(processes: Sequence[ProcessStatus], policy: Policy, now: float) -> bool:
    """Return whether `processes` serve different policies, although they have had time to load the newest.

    A denial is confirmed by its block, so it is in force before every process has loaded the edited file.
    """
    hashes, timeout_seconds = {each.policy_hash for each in processes} - {""}, _compute_reload_timeout(policy)
    return len(hashes) > 1 and all(abs(now - each.policy_saved_at) > timeout_seconds for each in processes)


def _compute_reload_timeout(policy: Policy) -> float:
    return confirm.TIMEOUT_SECONDS + len(policy.content) / MIN_LOAD_BYTES_PER_SECOND


async def fetch_process_id(address: Address | None) -> str | None:
    """Return the id of the gateway process that listens at `address`, or None if no gateway does.

    An empty id means that a gateway may be running: it does not respond, or `listen` is unreadable.
    """
    if address is None:
        return ""
    try:
        timeout = aiohttp.ClientTimeout(PROBE_TIMEOUT_SECONDS)
        url = f"{address.local_url}/healthz"
        async with aiohttp.request("GET", url, timeout=timeout, allow_redirects=False) as response:
            is_gateway = response.ok and "X-Request-Id" in response.headers
            return response.headers.get(PROCESS_ID_HEADER, "") if is_gateway else None
    except (aiohttp.ClientConnectorError, aiohttp.ClientResponseError):  # No listener, or it is not HTTP.
        return None
    except (aiohttp.ClientError, TimeoutError):  # A gateway may be frozen, or at its connection limit.
        return ""


def select_entries(policy: Policy, connector_ids: Sequence[str]) -> list[Entry]:
    return [entry for each in connector_ids for entry in policy.entries_by_connector.get(each, {}).values()]

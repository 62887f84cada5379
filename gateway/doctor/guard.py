"""Checks that the front proxy sends REST requests to /forward-auth. Only an invalid token is sent."""

from yarl import URL

from gateway.config.snapshot import Snapshot
from gateway.doctor.findings import Finding
from gateway.doctor.probe import INVALID_TOKEN, Probe, ProbeResponse, UnreachableError
from gateway.tools.spec import PLACEHOLDER

MAX_PATHS = 50

_STEP = "rest_guard"
_RISK = "a pending or denied client's token can read live data"
_FIX = "Have the front proxy ask /forward-auth about every request to the API: docs/reference/rest-guard.md."


async def check_guard(probe: Probe, snapshot: Snapshot) -> Finding:
    """Request each tool's path, because a proxy may guard some routes and not others."""
    config = snapshot.config
    if config.rest.mode == "report":
        message = f"rest.mode is report, so {_RISK} from the REST API, and doctor cannot detect the guard."
        fix = "Approve your own apps that the rest_request log lines name, then set rest.mode to enforce."
        return Finding(_STEP, "warn", message, fix)
    origin, prefix = URL(config.resource).origin(), URL(config.upstream.base_url).raw_path.rstrip("/")
    paths = sorted({prefix + PLACEHOLDER.sub("1", tool.spec.path) for tool in snapshot.tools.values()})
    if open_paths := [path for path in paths if config.rest.is_open(path)]:
        message = f"rest.open_paths covers a tool's path, so {_RISK} from {open_paths[0]}."
        return Finding(_STEP, "fail", message, "List only the API's sign-in routes there.")
    try:
        mcp_response = await probe.post_mcp_request(INVALID_TOKEN)
        # Evenly spaced, so that each part of a large API is tried.
        urls = [f"{origin}{path}" for path in paths[:: -(-len(paths) // MAX_PATHS)]]
        responses = {url: await probe.get(url, INVALID_TOKEN) for url in urls}
    except UnreachableError as error:
        return Finding(_STEP, "fail", f"A REST path at {origin} did not respond: {error}.", _FIX)
    unguarded = {
        url: response for url, response in responses.items() if not _is_same_refusal(response, mcp_response)
    }
    return _summarize_unguarded(origin, unguarded)


def _is_same_refusal(response: ProbeResponse, mcp_response: ProbeResponse) -> bool:
    """Compare reason ids too, because the API may return the same challenge and `error` as the gateway."""
    return response.refusal_reason is not None and all(
        response.json.get(key) == mcp_response.json.get(key) for key in ("error", "reason")
    )


def _summarize_unguarded(origin: URL, unguarded: dict[str, ProbeResponse]) -> Finding:
    if not unguarded:
        return Finding(_STEP, "ok", f"The gateway checks requests to the tools' REST paths at {origin}.")
    for url, response in unguarded.items():
        if response.status != 404:
            message = f"{url} {response}, not the gateway's refusal. Without the guard, {_RISK} there."
            return Finding(_STEP, "fail", message, _FIX)
    if all(response.refusal_reason == "not_found" for response in unguarded.values()):
        message = f"{origin} serves only the gateway. Every origin that serves the REST API needs the guard."
        return Finding(_STEP, "skip", message)
    message = (
        f"{next(iter(unguarded))} returned 404, so doctor cannot determine whether that operation is guarded."
    )
    return Finding(_STEP, "warn", message, f"If clients can reach it at another address: {_FIX}")

"""Checks the public URL, its resource metadata and `upstream.base_url`, without a valid token."""

from collections.abc import AsyncIterator

from yarl import URL

from gateway.config.model import Config
from gateway.config.snapshot import Snapshot
from gateway.doctor.findings import Finding, quote_value
from gateway.doctor.probe import INVALID_TOKEN, Probe, UnreachableError
from gateway.server.challenges import Challenges
from gateway.server.generation import METADATA_PATH
from gateway.tools.catalog import Call
from gateway.tools.errors import ToolError

CONFIG_MISMATCH_FIX = (
    "Give doctor the gateway's own files and variables, or check its log for a rejected reload."
)


async def check_challenge(probe: Probe, snapshot: Snapshot) -> Finding:
    """Check that the public URL routes to the gateway. Send it a real token only if the status is `ok`."""
    url, challenges = snapshot.config.resource, Challenges(snapshot)

    def create_failure(problem: str, fix: str) -> Finding:
        return Finding("public_url", "fail", f"{url} {problem}.", fix)

    try:
        # The second request shows whether the front proxy passes the Authorization header on.
        anonymous = await probe.post_mcp_request(None)
        with_token = await probe.post_mcp_request(INVALID_TOKEN)
    except UnreachableError as error:
        return create_failure(
            f"did not respond: {error}", "Start the gateway and its front proxy, or correct public_url."
        )
    if anonymous.status in (502, 503, 504):
        return create_failure(
            str(anonymous), f"Start the gateway, and point the front proxy at {snapshot.config.listen}."
        )
    if anonymous.status != 401 or anonymous.json.get("error") != "missing_token":
        fix = (
            "Check that public_url is the whole URL, which usually ends in /mcp. "
            f"Route {URL(url).path} to the gateway, with no redirect, rewrite or sign-in in front of it."
        )
        return create_failure(f"{anonymous}, not the gateway's 401", fix)
    if "resource_metadata=" not in anonymous.challenge:
        fix = "Let the front proxy pass on the WWW-Authenticate header."
        return create_failure("returned 401 without a challenge, so clients cannot find the issuer", fix)
    if f'resource_metadata="{challenges.metadata_url}"' not in anonymous.challenge:
        return create_failure(
            f"is a gateway with another public_url: it returned {quote_value(anonymous.challenge)}",
            CONFIG_MISMATCH_FIX,
        )
    if with_token.json.get("error") == "missing_token":
        fix = "Let the front proxy pass on the Authorization header."
        return create_failure("never received the token that was sent to it", fix)
    return Finding("public_url", "ok", f"{url} returns 401 with a challenge.")


async def check_metadata(
    probe: Probe, config: Config, *, is_gateway_reachable: bool
) -> AsyncIterator[Finding]:
    """Check both well-known paths, because clients differ in which one they request."""
    resource = URL(config.resource)
    for path in dict.fromkeys([METADATA_PATH + resource.raw_path.rstrip("/"), METADATA_PATH]):
        yield await _check_metadata_url(
            probe, config, str(resource.with_path(path, encoded=True)), is_gateway_reachable
        )


async def _check_metadata_url(probe: Probe, config: Config, url: str, is_gateway_reachable: bool) -> Finding:
    fix = f"Route {URL(url).path} to the gateway in the front proxy."
    if not is_gateway_reachable:
        fix = f"Start with the public_url step. If this one still fails: {fix}"
    try:
        response = await probe.get(url)
    except UnreachableError as error:
        return Finding("metadata", "fail", f"{url} did not respond: {error}.", fix)
    if response.status != 200 or "resource" not in response.json:
        return Finding("metadata", "fail", f"{url} {response}, not resource metadata.", fix)
    for key, expected in (("resource", config.resource), ("authorization_servers", [config.auth.issuer])):
        if response.json.get(key) != expected:
            message = (
                f"{url} gives {key} as {quote_value(response.json.get(key))}, not {quote_value(expected)}."
            )
            return Finding(
                "metadata", "fail", message, f"{fix} If it is routed already: {CONFIG_MISMATCH_FIX}"
            )
    return Finding("metadata", "ok", f"{url} names the issuer.")


def build_read_only_calls(snapshot: Snapshot) -> list[Call]:
    """Return read calls that need no argument. Lists are first, as they succeed in an empty workspace."""
    calls = []
    for tool in sorted(snapshot.tools.values(), key=lambda tool: not tool.spec.paging.limit):
        limit = tool.spec.paging.limit
        try:
            calls += [] if tool.is_write else [tool.prepare_call({limit: 1} if limit else {})]
        except ToolError:
            continue
    return calls


async def check_api(probe: Probe, snapshot: Snapshot) -> Finding:
    """Send a request with no credential. A 401 or 403 shows that the operation exists."""
    base_url, calls = snapshot.config.upstream.base_url.rstrip("/"), build_read_only_calls(snapshot)
    url = base_url + (calls[0].request.target if calls else "/")
    try:
        response = await probe.get(url)
    except UnreachableError as error:
        fix = "Start the API or correct upstream.base_url, and run doctor where the gateway runs."
        return Finding("api", "fail", f"{base_url} did not respond: {error}.", fix)
    if response.status >= 500:
        return Finding("api", "fail", f"{url} {response}.", "Check the API's log.")
    if not calls:
        return Finding(
            "api", "ok", f"{base_url} responds. Every read tool requires arguments, so no path was tried."
        )
    if response.status in (401, 403):
        return Finding("api", "ok", f"{url} exists and requires a credential.")
    if 300 <= response.status < 400 or response.status in (404, 405):
        fix = "Correct upstream.base_url. Each tool's path is appended to it, and redirects are not followed."
        return Finding("api", "fail", f"{url} {response}.", fix)
    fix = "Check that upstream.base_url is the API, and that the API requires a credential."
    return Finding("api", "warn", f"{url} {response} to a request with no credential.", fix)

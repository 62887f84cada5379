"""Checks whether the API accepts a token outside `Authorization`, which would bypass the REST guard.

Every request is a GET of a read tool's path on the origin of `public_url`. A POST could write, so an API that
reads form bodies only on POST is not detected. Findings contain no part of a response but its status.
"""

from typing import Literal, NamedTuple
from urllib.parse import urlencode

from yarl import URL

from gateway.auth.caller import Caller
from gateway.config.snapshot import Snapshot
from gateway.doctor.findings import Finding, Status
from gateway.doctor.probe import INVALID_TOKEN, Probe, UnreachableError
from gateway.doctor.routes import build_read_only_calls

MAX_URLS = 10

_STEP = "token_locations"
_FIX = "Make the API read OAuth access tokens only from the Authorization header."


class _TokenLocation(NamedTuple):
    kind: Literal["header", "cookie", "form field"]
    name: str

    def __str__(self) -> str:
        return f"the {self.kind} {self.name}"

    def encode_token(self, token: str) -> tuple[dict[str, str], bytes | None]:
        """Return the headers and body of a request that has `token` in this location."""
        if self.kind == "header":
            return {self.name: token}, None
        if self.kind == "cookie":
            return {"Cookie": f"{self.name}={token}"}, None
        return {"Content-Type": "application/x-www-form-urlencoded"}, urlencode({self.name: token}).encode()


# Each gets its own request, because several copies of a JWT could exceed a proxy's header size limit.
_LOCATIONS = (
    _TokenLocation("header", "X-Access-Token"),
    *(_TokenLocation("cookie", name) for name in ("access_token", "accessToken", "token", "jwt")),
    _TokenLocation("form field", "access_token"),
)


async def check_token_locations(
    probe: Probe, snapshot: Snapshot, caller: Caller, token: str
) -> list[Finding]:
    """Return one finding for each location that is accepted or inconclusive, or else one summary."""
    origin = URL(snapshot.config.resource).origin()
    prefix = URL(snapshot.config.upstream.base_url).raw_path.rstrip("/")
    calls = [call for call in build_read_only_calls(snapshot) if call.tool.scopes <= caller.scopes]
    findings: dict[_TokenLocation, Finding] = {}
    path_count = 0
    for call in calls[:MAX_URLS]:
        url = URL(f"{origin}{prefix}{call.request.target}", encoded=True)
        try:
            anonymous_status = (await probe.get(url)).status
        except UnreachableError as error:
            return [*findings.values(), Finding(_STEP, "warn", f"{url} gave no response: {error}.")]
        if not (anonymous_status in (401, 403) or 300 <= anonymous_status < 400):
            continue  # A public, missing or failing route cannot show whether a token was accepted.
        path_count += 1
        for location in _LOCATIONS:
            if location in findings and findings[location].status == "fail":
                continue
            if finding := await _check_location(probe, url, location, token, anonymous_status):
                findings[location] = finding
    if not path_count:
        message = f"No read within the token's scopes requires a credential at {origin}, so none was tried."
        return [Finding(_STEP, "skip", message)]
    names = ", ".join(map(str, _LOCATIONS))
    message = f"The API does not accept this token on a GET in {names}. Paths tried: {path_count}."
    return list(findings.values()) or [Finding(_STEP, "ok", message)]


async def _check_location(
    probe: Probe, url: URL, location: _TokenLocation, token: str, anonymous_status: int
) -> Finding | None:
    """Return None if `url` responds to `token` in `location` as it does to no token or an invalid one."""

    def create_finding(status: Status, result: str) -> Finding:
        return Finding(_STEP, status, f"With the token in {location}, {url} {result}.", _FIX)

    try:
        status = (await probe.get_with_headers(url, *location.encode_token(token))).status
        if status == anonymous_status:
            return None
        if 200 <= status < 300:
            result = f"returned {status}, so a pending or denied client can bypass the guard"
            return create_finding("fail", result)
        control_status = (await probe.get_with_headers(url, *location.encode_token(INVALID_TOKEN))).status
    except UnreachableError as error:
        return create_finding("warn", f"gave no response, so the result is unknown: {error}")
    if status == control_status and status < 500 and status != 429:
        return None
    result = f"returned {status}, and {control_status} for an invalid token, so the API may read tokens there"
    return create_finding("warn", result)

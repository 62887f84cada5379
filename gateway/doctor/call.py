"""Reports the policy decision for a caller, and compares it with one real call. No rows are printed."""

import shlex

from gateway.auth.caller import Caller
from gateway.common.jsontext import get_by_path
from gateway.config.snapshot import Snapshot
from gateway.doctor.findings import Finding, quote_value
from gateway.doctor.hydra import get_approvable_uris
from gateway.doctor.probe import Probe, ProbeResponse, UnreachableError
from gateway.doctor.routes import CONFIG_MISMATCH_FIX, build_read_only_calls
from gateway.doctor.rows import check_rows
from gateway.policy.decision import Decision, Denied, Live
from gateway.policy.effective import WORKSPACE_DENIAL_RULE
from gateway.upstream.config import SameResource

_FIXES_BY_REASON = {
    "issuer_unavailable": "Let the gateway reach the issuer. Its log gives the cause.",
    "state_unavailable": "Let the gateway reach its state store. Its log gives the cause.",
}


def check_policy(snapshot: Snapshot, caller: Caller, decision: Decision) -> Finding:
    message = f"The policy says {decision.mode}: {decision.reason} (rule {decision.rule})."
    if isinstance(decision, Live):
        return Finding("policy", "ok", message)
    if decision.rule == "upstream.credential.workspace":
        fix = f"Use a token of that workspace, or correct {decision.rule} in {snapshot.config.path}."
    elif decision.rule == WORKSPACE_DENIAL_RULE:
        fix = "If that is not intended, lift it through the admin API. `clients denials` lists it."
    elif decision.code == "blocked":
        fix = "If that is not intended, lift the block with `clients approve` or `clients reset`."
    elif decision.rule != "default":
        fix = f"If that is not intended, change {decision.rule} in {snapshot.policy.path}."
    elif caller.kind == "machine" and not caller.workspace:
        fix = (
            "The token has no workspace claim, so it may belong to a self-registered client. If it is an "
            "API key, set `api_keys: ask_api` in the policy (it needs same_resource and `default: pending`), "
            "or have the issuer add a workspace claim and name it in auth.claims.workspace."
        )
    elif caller.kind == "user":
        uri_options = [f"--redirect-uri={uri}" for uri in get_approvable_uris(caller)]
        selector = uri_options or ["--", caller.client_id]
        arguments = shlex.join(["--config", str(snapshot.config.path), *selector])
        command = f"signalraven-gateway clients approve {arguments}"
        return Finding("policy", "warn", message, "To try live data, approve the client:", command=command)
    elif caller.subject is None:
        fix = (
            "The token has no subject. If it is a user's, put that claim in auth.claims.subject. If it is a "
            "machine's, set auth.machine to a test that no user's token passes: "
            "see docs/reference/issuers.md."
        )
    else:
        fix = "To try live data, use a token that a user consented to, or check auth.machine and api_keys."
    return Finding("policy", "warn", message, fix)


async def check_call(
    probe: Probe, snapshot: Snapshot, caller: Caller, decision: Decision, token: str
) -> list[Finding]:
    calls = build_read_only_calls(snapshot)
    if not calls:
        return [Finding("call", "skip", "Every read tool requires arguments, so none was called.")]
    granted_calls = [call for call in calls if call.tool.scopes <= caller.scopes]
    if not granted_calls:
        scope_names = " ".join(snapshot.config.auth.scopes.to_advertised_names(calls[0].tool.scopes))
        fix = f"Ask the issuer for {scope_names}, or correct auth.claims.scopes and auth.scopes."
        return [Finding("call", "fail", "The token's scopes cover no tool that doctor can call.", fix)]
    allowed_calls = (
        call
        for call in granted_calls
        if isinstance(decision, Denied) or not decision.restrictions.has_withheld_scope(call.tool.scopes)
    )
    call = next(allowed_calls, None)
    if call is None:
        return [
            Finding("call", "skip", "The policy withholds every tool that doctor can call with this token.")
        ]
    tool_name = call.tool.name
    try:
        response = await probe.post_mcp_request(token, "tools/call", name=tool_name, arguments=call.arguments)
    except UnreachableError as error:
        message = f"{tool_name}: the gateway did not respond: {error}."
        return [Finding("call", "fail", message, "Check the front proxy's log.")]
    if response.status != 200:
        return [_check_error_response(snapshot, decision, tool_name, response)]
    findings = [_check_tool_result(snapshot, decision, tool_name, response)]
    result = get_by_path(response.json, "result.structuredContent")
    if isinstance(decision, Live) and get_by_path(result, "mode") == "live":
        findings.append(check_rows(decision, call.tool, result))
    return findings


def _check_error_response(
    snapshot: Snapshot, decision: Decision, tool_name: str, response: ProbeResponse
) -> Finding:
    reason = response.refusal_reason
    if reason is None:
        fix = f"Check the front proxy's header size limit, and that it can reach {snapshot.config.listen}."
        return Finding("call", "fail", f"{tool_name}: a proxy in front of the gateway {response}.", fix)
    if reason == "denied" and isinstance(decision, Denied):
        return Finding("call", "ok", f"{tool_name} was refused with 403, as the policy says.")
    if reason == "api_refused_token":
        fix = (
            "Check that upstream.base_url is the API of this issuer, and which audience the API requires. If "
            "it requires a token of its own, use the token_exchange or static credential."
        )
        message = f"{tool_name}: the gateway accepts the token, but the API refuses it."
        return Finding("call", "fail", message, fix)
    message = f"{tool_name}: the gateway {response}: {quote_value(response.json.get('error_description'))}"
    return Finding("call", "fail", message, _FIXES_BY_REASON.get(reason, CONFIG_MISMATCH_FIX))


def _check_tool_result(
    snapshot: Snapshot, decision: Decision, tool_name: str, response: ProbeResponse
) -> Finding:
    match response.json:
        case {"result": {"isError": True, "content": [{"text": str(text)}]}}:
            is_same_resource = isinstance(snapshot.config.upstream.credential, SameResource)
            likely_cause = "what the API grants this token" if is_same_resource else "upstream.credential"
            fix = "The gateway's audit line for this call names the outcome."
            if isinstance(decision, Live):
                fix += f" If it is api_refused or credential_failed, check {likely_cause}."
            return Finding("call", "fail", f"{tool_name} failed: {quote_value(text)}", fix)
    result = get_by_path(response.json, "result.structuredContent")
    mode = get_by_path(result, "mode")
    if mode == decision.mode:
        suffix = "" if mode == "live" else " The API was not called."
        return Finding("call", "ok", f"{tool_name} returned {mode} data, as the policy says.{suffix}")
    if isinstance(decision, Live) and mode == "sample":
        return _describe_unexpected_sample(decision, tool_name, result.get("notice"))
    actual = f"{mode} data" if mode in ("live", "sample") else "no result"
    message = f"The policy says {decision.mode}, but {tool_name} returned {actual}."
    return Finding("call", "fail", message, CONFIG_MISMATCH_FIX)


def _describe_unexpected_sample(decision: Live, tool_name: str, notice: object) -> Finding:
    """Report every possible cause, because no field shows whether the API or the gateway sent the sample."""
    api_cause = "returned sample data"
    api_fix = "the workspace's plan and this client's approval at the API"
    if decision.fallback:
        api_cause += " or does not recognize this API key"
        api_fix = f"that this is a workspace's own API key, {api_fix}"
    message = (
        f"The policy says live, but {tool_name} returned sample data: {quote_value(notice)}. "
        f"Either the API {api_cause}, or the gateway runs a different policy."
    )
    return Finding("call", "warn", message, f"Check {api_fix}. If those are correct: {CONFIG_MISMATCH_FIX}")

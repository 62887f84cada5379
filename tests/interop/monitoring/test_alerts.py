"""deploy/alerts.yaml under `promtool test rules`. Each case names every alert that fires, and no other."""

import pytest
import yaml

from tests.harness import ROOT
from tests.interop.programs import require_program, run_program

RULES = ROOT / "deploy/alerts.yaml"
DAY = 86400
# A value for each minute of two hours, in promtool's notation.
BUSY, STEADY, RARE, ONE = "0+100x120", "0+1x120", "0+0.3x120", "1+0x120"


def make_constant_values(value):
    return f"{value}+0x120"


def format_calls_series(outcome, tool="get_icp", mode="live"):
    return f'gateway_tool_calls_total{{tool="{tool}", mode="{mode}", outcome="{outcome}"}}'


def format_refusals_series(reason):
    return f'gateway_refusals_total{{reason="{reason}"}}'


def format_rest_series(outcome, mode="live", enforced="true"):
    return f'gateway_rest_requests_total{{mode="{mode}", outcome="{outcome}", enforced="{enforced}"}}'


def format_policy_series(replica, digest):
    return f'gateway_policy_info{{instance="{replica}", hash="{digest}"}}'


def format_latency_series(bound):
    return f'gateway_api_seconds_bucket{{le="{bound}"}}'


HEALTHY = {
    format_calls_series("ok"): BUSY,
    format_calls_series("not_found"): "0+30x120",
    format_calls_series("invalid_arguments"): BUSY,
    format_calls_series("hidden_field"): BUSY,
    format_calls_series("api_timeout"): STEADY,
    format_refusals_series("expired"): BUSY,
    format_refusals_series("denied"): BUSY,
    format_rest_series("ok"): STEADY,
    format_rest_series("approval_required", "sample"): STEADY,
    format_rest_series("denied", "denied"): BUSY,
    format_policy_series("a", "1f"): ONE,
    format_policy_series("b", "1f"): ONE,
    format_latency_series("2.5"): BUSY,
    format_latency_series("+Inf"): BUSY,
    "gateway_uncommitted_blocks{}": make_constant_values(0),
    "gateway_oldest_applicant_timestamp_seconds{}": make_constant_values(-2 * DAY),
    "gateway_next_approval_expiry_timestamp_seconds{}": make_constant_values(8 * DAY),
}
OLDEST_EVENT = 'gateway_webhook_oldest_event_timestamp_seconds{queue="decisions"}'
DRIFT = 'gateway_catalog_drift_total{tool="get_icp"}'
# Name: the minute, the series, and the alerts that fire then, without their prefix.
CASES = {
    "a healthy gateway": (90, HEALTHY, ""),
    "only scanner traffic": (
        90,
        {format_refusals_series("malformed"): BUSY, format_refusals_series("missing_token"): BUSY},
        "",
    ),
    "a failed scrape": (3, {"up{}": make_constant_values(0)}, "Down"),
    "no target": (10, {"up{}": "1 stale"}, "Down"),
    "a rejected file": (3, {"gateway_files_rejected{}": ONE}, "FilesRejected"),
    "two policies": (
        6,
        {format_policy_series("a", "1f"): ONE, format_policy_series("b", "2e"): ONE},
        "PoliciesDiffer",
    ),
    "a policy rollout": (
        6,
        {
            format_policy_series("a", "2e"): ONE,
            format_policy_series("b", "1f"): "1 1 1 stale",
            format_policy_series("b", "2e"): "_ _ _ 1+0x9",
        },
        "",
    ),
    "a stalled log": (2, {"gateway_log_delay_seconds{}": "0+60x9"}, "AuditLogStalled"),
    "dropped lines": (3, {"gateway_log_lines_dropped_total{}": "0 0 7 7"}, "AuditLinesLost"),
    "a killed worker": (3, {"gateway_workers_replaced_total{}": "0 0 1 1"}, "AuditLinesLost"),
    **{
        outcome: (
            12,
            {format_calls_series("ok"): BUSY, format_calls_series(outcome): "0+10x120"},
            "LiveCallsFailing",
        )
        for outcome in ("api_timeout", "bad_reply", "bad_mode", "credential_failed", "api_refused_token")
    },
    "only 404s": (45, {format_calls_series("not_found"): RARE}, "ApiRefusingCalls"),
    "only 403s": (45, {format_calls_series("api_refused"): BUSY}, "ApiRefusingCalls"),
    "one tool's route is gone": (
        45,
        HEALTHY | {format_calls_series("not_found", "get_signal"): STEADY},
        "ApiRefusingCalls",
    ),
    "a few wrong ids": (20, {format_calls_series("not_found"): "0 1 2+0x120"}, ""),
    "only wrong_audience": (
        45,
        {format_refusals_series("wrong_audience"): RARE},
        "TokensRefused IssuersTokensRefused",
    ),
    "only unknown keys since minute 10": (
        45,
        {
            format_calls_series("ok"): "0+100x10 1000+0x100",
            format_refusals_series("unknown_key"): "0+0x10 0+100x100",
        },
        "TokensRefused",
    ),
    "one kind of token": (
        45,
        HEALTHY | {format_refusals_series("wrong_audience"): STEADY},
        "IssuersTokensRefused",
    ),
    "idle clients that refresh": (45, {format_refusals_series("expired"): RARE}, ""),
    "every token has expired": (45, {format_refusals_series("expired"): BUSY}, "TokensRefused"),
    "an outage with a call every 6 minutes": (
        59,
        {format_calls_series("api_unreachable"): " ".join(str(minute // 6) for minute in range(60))},
        "LiveCallsAllFailing",
    ),
    "one unapproved client polling REST": (45, {format_rest_series("approval_required", "sample"): RARE}, ""),
    "apps locked out of REST": (
        45,
        {format_rest_series("approval_required", "sample"): BUSY},
        "RestRequestsRefused",
    ),
    "report mode": (
        45,
        {format_rest_series("approval_required", "sample", "false"): STEADY},
        "RestGuardNotEnforced",
    ),
    "no issuer at /mcp": (12, {format_refusals_series("issuer_unavailable"): STEADY}, "IssuerUnavailable"),
    "no issuer at REST": (
        12,
        {format_rest_series("issuer_unavailable", "none"): STEADY},
        "IssuerUnavailable",
    ),
    "a slow API": (
        12,
        {
            format_latency_series("2.5"): STEADY,
            format_latency_series("5"): BUSY,
            format_latency_series("+Inf"): BUSY,
        },
        "ApiSlow",
    ),
    "no store": (12, {"gateway_state_errors_total{}": STEADY}, "StateStoreFailing"),
    "a first mismatch": (12, {DRIFT: "_x10 1+0x100"}, "CatalogDrift"),
    "more mismatches": (90, {DRIFT: RARE}, "CatalogDrift"),
    "an old mismatch": (90, {DRIFT: ONE}, ""),
    "a new block": (59, {"gateway_uncommitted_blocks{}": ONE}, ""),
    "an old block": (61, {"gateway_uncommitted_blocks{}": ONE}, "BlockUncommitted"),
    "a new event": (59, {OLDEST_EVENT: ONE}, ""),
    "an old event": (62, {OLDEST_EVENT: ONE}, "WebhookStuck"),
    "an applicant": (
        1,
        {"gateway_oldest_applicant_timestamp_seconds{}": make_constant_values(-3 * DAY)},
        "ApplicantWaiting",
    ),
    "an expiry": (
        1,
        {"gateway_next_approval_expiry_timestamp_seconds{}": make_constant_values(7 * DAY)},
        "ApprovalExpiring",
    ),
}


@pytest.mark.parametrize(("minute", "series", "alerts"), CASES.values(), ids=CASES)
async def test_only_the_expected_alerts_fire(tmp_path, minute, series, alerts):
    inputs = [
        {"series": name.replace("{", '{job="signalraven-gateway",'), "values": values}
        for name, values in ({"up{}": ONE} | series).items()
    ]
    firing = {
        "expr": 'group by (alertname) (ALERTS{alertstate="firing"})',
        "eval_time": f"{minute}m",
        "exp_samples": [{"labels": f'{{alertname="Gateway{name}"}}', "value": 1} for name in alerts.split()],
    }
    test = {"interval": "1m", "input_series": inputs, "promql_expr_test": [firing]}
    (tmp_path / "test.yaml").write_text(yaml.safe_dump({"rule_files": [str(RULES)], "tests": [test]}))

    result = await run_program(require_program("promtool"), "test", "rules", tmp_path / "test.yaml")

    assert result.status == 0, result


def test_every_alert_has_a_case():
    (group,) = yaml.safe_load(RULES.read_text())["groups"]
    tested = {f"Gateway{name}" for _, _, alerts in CASES.values() for name in alerts.split()}
    assert {rule["alert"] for rule in group["rules"] if "alert" in rule} == tested

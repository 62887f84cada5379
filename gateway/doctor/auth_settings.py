"""Suggests `auth` settings for a token's verified claims.

Each change that accepts more tokens has a caution. No change is suggested for an ID token.
"""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import yaml
from yarl import URL

from gateway.auth.caller import Caller, InvalidTokenError
from gateway.auth.claims import MACHINE_CLAIM_TESTS, Claims, convert_claim_to_strings, matches_claim_test
from gateway.auth.config import Auth, ClaimTest
from gateway.common.jsontext import get_by_path
from gateway.config.model import Config
from gateway.doctor.findings import quote_value
from gateway.upstream.config import StaticCredential

VerificationResult = Caller | InvalidTokenError

SECRET_VARIABLE = "${GATEWAY_INTROSPECTION_SECRET}"  # noqa: S105  A placeholder, not a secret.

_CLAIM_NAME_PATTERNS = {
    "client_id": re.compile(r"client_?id|azp|cid|app(lication)?_?id", re.IGNORECASE),
    "scopes": re.compile(r"scopes?|scp|permissions|roles", re.IGNORECASE),
    "workspace": re.compile(r"(workspace|tenant|org|organi[sz]ation|team)([_.]?id)?", re.IGNORECASE),
}
_CAUTIONS = {
    "client_id": "Approvals match on this claim, so only the issuer may be able to set it.",
    "scopes": "Check that it lists the scopes granted to this client, not all of its user's permissions.",
    "workspace": (
        "This is a guess from the claim's name. A machine token that has it counts as an API key and gets "
        "live data, so use it only if a client that registers itself can never get it."
    ),
}
_ACCESS_TOKEN_TESTS = (
    ClaimTest(claim="token_use", equals="access"),
    ClaimTest(claim="token_use", equals="access_token"),
    ClaimTest(claim="typ", equals="Bearer"),
)


class SettingChange(NamedTuple):
    key: str
    """The dotted path relative to `auth`, such as `machine` or `claims.scopes`."""
    value: Any
    caution: str


def is_likely_id_token(config: Config, claims: Claims) -> bool:
    """Return whether `aud` is the client id or scopes are absent. Never suggest such a token's audience."""
    if any(matches_claim_test(test, claims) for test in _ACCESS_TOKEN_TESTS):
        return False
    names, audiences = config.auth.claims, convert_claim_to_strings(claims.get("aud"))
    client_ids = [
        value for path in names.client_id for value in convert_claim_to_strings(get_by_path(claims, path))
    ]
    has_scopes = any(_find_candidate_paths("scopes", claims)) or _has_any_claim(claims, names.scopes)
    return not set(client_ids).isdisjoint(audiences) or not (has_scopes or "client_id" in claims)


def suggest_claim_names(config: Config, claims: Claims) -> Iterator[SettingChange]:
    """Yield a candidate path for each `auth.claims` setting that matches no claim in `claims`."""
    for setting, caution in _CAUTIONS.items():
        if setting == "workspace" and isinstance(config.upstream.credential, StaticCredential):
            continue  # This setting and `upstream.credential.workspace` must be set together.
        names: tuple[str, ...] = getattr(config.auth.claims, setting)
        if not _has_any_claim(claims, names) and (path := next(_find_candidate_paths(setting, claims), None)):
            yield SettingChange(
                f"claims.{setting}", [*names, path], f"The token has {quote_value(path)}. {caution}"
            )


def find_ignored_workspace_claim(config: Config, claims: Claims) -> str | None:
    """Return the path of a likely workspace claim, if one static credential serves every workspace."""
    is_shared = isinstance(config.upstream.credential, StaticCredential) and not config.auth.claims.workspace
    return next(_find_candidate_paths("workspace", claims), None) if is_shared else None


def suggest_change(config: Config, claims: Claims, result: VerificationResult) -> SettingChange | None:
    """Return a change that corrects `result`, the verifier's result under `config`, if one is known."""
    if isinstance(result, Caller):
        return _suggest_machine_test(claims) if result.kind == "other" and not config.auth.machine else None
    if result.reason == "not_access_token" and not config.auth.access_token:
        caution = "This claim marks it as an access token. Tokens without the claim will be refused."
        return _suggest_first_matching_test("access_token", _ACCESS_TOKEN_TESTS, claims, caution)
    return _suggest_audience(config, claims) if result.reason == "wrong_audience" else None


def apply_changes(config: Config, changes: list[SettingChange]) -> Config:
    settings = config.auth.model_dump(exclude_unset=True)
    for key, value, _ in changes:
        section = settings.setdefault("claims", {}) if key.startswith("claims.") else settings
        section[key.removeprefix("claims.")] = value
    return config.model_copy(update={"auth": Auth.model_validate(settings)})


def format_auth_yaml(auth: Auth) -> str:
    settings = auth.model_dump(mode="json", exclude_unset=True, exclude_none=True)
    if auth.introspection and auth.introspection.client_secret:
        settings["introspection"]["client_secret"] = SECRET_VARIABLE
    return yaml.safe_dump({"auth": settings}, sort_keys=False, default_flow_style=False, width=1 << 20)


def _is_safe_config_value(text: str) -> bool:
    """Reject `${NAME}` in particular, which gateway.yaml would expand from the gateway's environment."""
    return text.isprintable() and "${" not in text and 0 < len(text) <= 2000


def _suggest_audience(config: Config, claims: Claims) -> SettingChange | None:
    audiences = [audience for audience in convert_claim_to_strings(claims.get("aud")) if audience]
    if not audiences:
        caution = (
            "The token has no audience. This is safe only if the issuer serves no other API: "
            "otherwise that API's tokens would work here. Under same_resource it also adds no risk if the "
            "API already accepts such tokens."
        )
        return SettingChange("accept_empty_audience", True, caution)
    safe_audiences = [
        audience for audience in audiences if _is_safe_config_value(audience) and "," not in audience
    ]
    if not safe_audiences:
        return None
    origin = f"{URL(config.resource).origin()}/"
    audience = next(
        (candidate for candidate in safe_audiences if f"{candidate}/".startswith(origin)), safe_audiences[0]
    )
    caution = (
        f"The token is for {quote_value(audience)}. This is safe only if that is an identifier of this API: "
        "otherwise another service's tokens would work here. If it is not, get a token for "
        f"{config.resource} instead."
    )
    return SettingChange("audiences", [*config.audiences, audience], caution)


def _suggest_machine_test(claims: Claims) -> SettingChange | None:
    """Never suggest an absent `sub`: if user tokens lacked it too, each would count as an API key."""
    caution = (
        "This appears to be a machine token. A machine token with a workspace claim gets live data "
        "as an API key, so use this test only if no user can make their own token pass it."
    )
    return _suggest_first_matching_test("machine", MACHINE_CLAIM_TESTS, claims, caution)


def _suggest_first_matching_test(
    key: str, tests: tuple[ClaimTest, ...], claims: Claims, caution: str
) -> SettingChange | None:
    test = next((test for test in tests if matches_claim_test(test, claims)), None)
    return SettingChange(key, test.model_dump(exclude_none=True), caution) if test else None


def _has_any_claim(claims: Claims, paths: tuple[str, ...]) -> bool:
    return any(get_by_path(claims, path) not in (None, "") for path in paths)


def _find_candidate_paths(setting: str, claims: Claims, prefix: str = "", depth: int = 3) -> Iterator[str]:
    """Yield claim paths whose names suggest `setting`, such as `org_id` or `ext.team.id`."""
    for key, value in claims.items():
        path = prefix + key
        if isinstance(value, dict):
            yield from _find_candidate_paths(setting, value, f"{path}.", depth - 1) if depth > 1 else ()
        elif (
            value
            and _is_safe_config_value(path)
            and type(value) in ((str, list) if setting == "scopes" else (str, int))
        ):
            segments = re.split(r"[./:]", path)
            if any(_CLAIM_NAME_PATTERNS[setting].fullmatch(".".join(segments[-count:])) for count in (1, 2)):
                yield path

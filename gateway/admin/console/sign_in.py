"""Sign-in with the admin token, a link or an OpenID Connect provider, and sign-out.

A refused sign-in redirects to the sign-in page with a reason id, so that a reload does not resend the secret.
"""

import time
from urllib.parse import parse_qs

import structlog
from aiohttp import web

from gateway.admin.console import oidc
from gateway.admin.console.context import Context, Form, matches_secret, redirect_to
from gateway.admin.console.errors import create_not_found_error
from gateway.admin.console.sessions import SESSION_TTL_SECONDS
from gateway.admin.console.signing import derive_console_secret, sign_payload, verify_payload
from gateway.admin.console.views import build_url
from gateway.auth.issuer_client import IssuerError
from gateway.telemetry.log import warn_throttled

SESSION_COOKIE = "gateway_session"
ATTEMPT_COOKIE = "gateway_sign_in"
ATTEMPT_TTL_SECONDS = 15 * 60
MAX_ATTEMPTS_PER_MINUTE = 10  # For each IP address.
MAX_NAME_LENGTH = 64
MAX_RETURN_URL_LENGTH = 2000  # The URL must fit in ATTEMPT_COOKIE.

_RETURN_PAGES = {"", "connectors", "connector", "review", "usage", "workspace", "history", "processes"}
_ERRORS_BY_REASON = {
    "signed_out": (403, "Nothing was changed, because your session has ended. Sign in and try again."),
    "wrong_token": (403, "That is not the admin token."),
    "rate_limited": (429, "There have been too many attempts. Wait a minute."),
    "spent_link": (403, "That link has been used or has expired. Each link signs in one browser."),
    "stale_attempt": (403, "That sign-in was begun too long ago, or in another browser. Try again."),
    "provider_refused": (403, "The provider did not sign you in."),
    "provider_failed": (502, "Signing in through the provider failed. The gateway's log has the cause."),
    "not_an_approver": (403, "Your account may not use this console. Ask whoever runs the gateway."),
    "email_verified_missing": (
        403,
        "This console admits people by verified e-mail address, but the provider sent no email_verified "
        "claim. Microsoft Entra ID never sends one. Ask whoever runs the gateway to assign approvers an app "
        "role, and to set admin.oidc.claims to {roles: gateway-approver} with that role's value.",
    ),
}


def sanitize_return_url(return_url: str) -> str:
    """Return `return_url` if it is a console page, and otherwise the overview. Prevents open redirects."""
    page, _, query = return_url.removeprefix("./").partition("?")
    url = build_url(page, **parse_qs(query)) if page in _RETURN_PAGES else ""
    return url if 0 < len(url) <= MAX_RETURN_URL_LENGTH else build_url("")


def redirect_to_sign_in(return_url: str, reason: str = "") -> web.Response:
    return redirect_to(
        build_url("sign-in", error=reason, next=sanitize_return_url(return_url).removeprefix("./"))
    )


async def show_sign_in(context: Context) -> web.Response:
    return_url = context.query.get("next", "")
    if context.session:
        return redirect_to(sanitize_return_url(return_url))
    if "link" in context.query and context.request.method == "GET":
        if (name := await context.sessions.redeem_link(context.query["link"])) is None:
            return _refuse_sign_in(context, "spent_link", return_url)
        return await _start_session(context, name, return_url, method="link")
    reason = context.query.get("error", "")
    status, error = _ERRORS_BY_REASON.get(reason, (200, None))
    # Start at `admin.url`, because ATTEMPT_COOKIE must be set on the origin of the callback.
    console_url = (context.admin.url or "").rstrip("/")
    provider_url = f"{console_url}/{build_url('provider', next=return_url).removeprefix('./')}"
    return await context.render_page(
        "sign-in",
        status,
        admin=context.admin,
        reason=reason,
        error=error,
        return_url=return_url,
        provider_url=provider_url,
    )


async def sign_in_with_token(context: Context, form: Form) -> web.Response:
    return_url, token = form.get("next", ""), context.admin.token
    counter_key = ("sign_in", context.request.remote or "", "")
    # Check the rate limit before the token, or the limit would not slow a brute-force search.
    if await context.gateway.services.limiter.consume_call_quota(
        counter_key, MAX_ATTEMPTS_PER_MINUTE, 60, time.time()
    ):
        return _refuse_sign_in(context, "rate_limited", return_url)
    if not (token and matches_secret(form.get("token", "").strip(), token.get_secret_value())):
        return _refuse_sign_in(context, "wrong_token", return_url)
    return await _start_session(context, form.get("actor", ""), return_url, method="token")


async def redirect_to_provider(context: Context) -> web.Response:
    return_url, attempt = sanitize_return_url(context.query.get("next", "")), oidc.create_attempt()
    try:
        response = redirect_to(await _create_provider(context).build_authorization_url(attempt))
    except IssuerError as error:
        return _refuse_sign_in(context, "provider_failed", return_url, detail=str(error))
    cookie = sign_payload(
        derive_console_secret(context.admin),
        "provider",
        ATTEMPT_TTL_SECONDS,
        attempt=attempt,
        asked=return_url,
    )
    context.set_cookie(response, ATTEMPT_COOKIE, cookie, ATTEMPT_TTL_SECONDS)
    return response


async def handle_provider_callback(context: Context) -> web.Response:
    provider = _create_provider(context)
    cookie = context.request.cookies.get(ATTEMPT_COOKIE, "")
    payload = verify_payload(derive_console_secret(context.admin), "provider", cookie)
    attempt = payload and oidc.Attempt(*payload["attempt"])
    if not (payload and attempt and matches_secret(context.query.get("state", ""), attempt.state)):
        return _refuse_sign_in(context, "stale_attempt", "")
    response = await _finish_attempt(context, provider, attempt, payload["asked"])
    response.del_cookie(ATTEMPT_COOKIE)
    return response


async def _finish_attempt(
    context: Context, provider: oidc.Provider, attempt: oidc.Attempt, return_url: str
) -> web.Response:
    if "code" not in context.query:
        return _refuse_sign_in(
            context, "provider_refused", return_url, detail=context.query.get("error", "")[:64]
        )
    try:
        user = await provider.authenticate_user(attempt, context.query["code"])
    except IssuerError as error:
        return _refuse_sign_in(context, "provider_failed", return_url, detail=str(error))
    if user.unmatched_claims:
        is_unverifiable = user.lacks_email_verified and "email_verified" in user.unmatched_claims
        reason = "email_verified_missing" if is_unverifiable else "not_an_approver"
        return _refuse_sign_in(context, reason, return_url, actor=user.name, unmatched=user.unmatched_claims)
    return await _start_session(context, user.name, return_url, method="oidc", subject=user.subject)


async def sign_out(context: Context, _form: Form) -> web.Response:
    if context.session:
        await context.sessions.revoke(context.session)
        structlog.get_logger().info("console_sign_out", actor=context.session.name)
    response = redirect_to(build_url("sign-in"))
    response.del_cookie(SESSION_COOKIE)
    return response


def _create_provider(context: Context) -> oidc.Provider:
    admin = context.admin
    if not (admin.oidc and admin.url):
        raise create_not_found_error()
    return oidc.Provider(context.gateway.services.session, admin.oidc, admin.url)


async def _start_session(
    context: Context, name: str, return_url: str, *, method: str, **log_fields: str
) -> web.Response:
    is_verified = method == "oidc"
    name = name if is_verified else name.strip()[:MAX_NAME_LENGTH] or "admin"
    cookie = await context.sessions.create(name, verified=is_verified)
    structlog.get_logger().info(
        "console_sign_in",
        actor=name,
        verified=is_verified,
        method=method,
        address=context.request.remote,
        **log_fields,
    )
    response = redirect_to(sanitize_return_url(return_url))
    context.set_cookie(response, SESSION_COOKIE, cookie, SESSION_TTL_SECONDS)
    return response


def _refuse_sign_in(context: Context, reason: str, return_url: str, **log_fields: object) -> web.Response:
    warn_throttled("console_sign_in_refused", reason, address=context.request.remote, **log_fields)
    return redirect_to_sign_in(return_url, reason)

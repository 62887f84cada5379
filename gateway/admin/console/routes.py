"""The console's routing table, with the origin, session and CSRF checks that precede each handler."""

from collections.abc import Awaitable, Callable

from aiohttp import web

from gateway.admin.console import applications, changes, pages, sign_in, usage_pages
from gateway.admin.console.context import Context, Form, matches_secret, redirect_to
from gateway.admin.console.errors import PageError, create_not_found_error
from gateway.admin.console.origins import check_origin
from gateway.common.files import pause_gc
from gateway.config.admin import Admin
from gateway.pages.assets import ASSETS, SECURITY_HEADERS, read_asset
from gateway.server.app import Gateway
from gateway.state.store import StateError
from gateway.telemetry.log import report_bug, warn_throttled

PageHandler = Callable[[Context], Awaitable[web.Response]]
FormHandler = Callable[[Context, Form], Awaitable[web.Response]]

_PUBLIC_PAGES: dict[str, PageHandler] = {
    "sign-in": sign_in.show_sign_in,
    "provider": sign_in.redirect_to_provider,
    "callback": sign_in.handle_provider_callback,
}
_SESSION_PAGES: dict[str, PageHandler] = {
    "": pages.show_overview,
    "connectors": pages.show_connectors,
    "connector": pages.show_connector,
    "review": changes.show_review,
    "usage": usage_pages.show_usage,
    "usage.csv": usage_pages.download_usage,
    "workspace": usage_pages.show_workspace,
    "history": pages.show_history,
    "processes": pages.show_processes,
    "policy.patch": pages.download_patch,
}
_FORM_HANDLERS: dict[str, FormHandler] = {
    "approve": changes.handle_change,
    "deny": changes.handle_change,
    "deny-selected": changes.handle_change,
    "reset": changes.handle_change,
    **dict.fromkeys(applications.FORM_NAMES, applications.handle_form),
    "sign-out": sign_in.sign_out,
}


async def handle_request(gateway: Gateway, admin: Admin, request: web.Request) -> web.Response:
    context = Context(gateway, admin, request)
    try:
        response = await _dispatch_request(context)
    except Exception as error:  # noqa: BLE001  Every exception is rendered as an error page.
        page_error = _convert_to_page_error(error)
        response = await context.render_page("error", page_error.status, error=page_error)
    response.headers.update(SECURITY_HEADERS)
    return response


async def _dispatch_request(context: Context) -> web.Response:
    request = context.request
    page = request.match_info["page"]
    if request.method not in ("GET", "HEAD", "POST"):
        raise create_not_found_error()
    if page in ASSETS:  # Before the Host check, whose error page needs them too.
        return web.Response(body=read_asset(page), content_type=ASSETS[page])
    check_origin(request, context.admin.url)
    context.session = await context.sessions.find(request.cookies.get(sign_in.SESSION_COOKIE, ""))
    return await (_handle_post(context, page) if request.method == "POST" else _handle_get(context, page))


async def _handle_get(context: Context, page: str) -> web.Response:
    if page in _PUBLIC_PAGES:
        return await _PUBLIC_PAGES[page](context)
    if page in _SESSION_PAGES:
        if not context.session:
            return sign_in.redirect_to_sign_in(f"{page}?{context.request.rel_url.raw_query_string}")
        # The reloader may not yet have applied the edit that redirected here.
        await context.gateway.reloader.apply_pending_changes()
        with pause_gc():
            return await _SESSION_PAGES[page](context)
    if page in _FORM_HANDLERS:  # The URL of a refused POST was opened with GET.
        return redirect_to(_build_form_page_url(context))
    raise create_not_found_error()


async def _handle_post(context: Context, page: str) -> web.Response:
    if page == "sign-in":
        return await sign_in.sign_in_with_token(context, await context.read_form())
    if page not in _FORM_HANDLERS:
        raise create_not_found_error()
    if not context.session:
        return sign_in.redirect_to_sign_in(
            _build_form_page_url(context), "" if page == "sign-out" else "signed_out"
        )
    form = await context.read_form()
    if not matches_secret(form.get("csrf", ""), context.session.csrf):
        advice = "Nothing was changed. Open the page again and repeat the change."
        raise PageError(403, "wrong_csrf", "This form is from an earlier session", advice)
    with pause_gc():
        return await _FORM_HANDLERS[page](context, form)


def _build_form_page_url(context: Context) -> str:
    return sign_in.sanitize_return_url(
        changes.build_form_page_url(context, context.request.match_info["page"])
    )


def _convert_to_page_error(error: Exception) -> PageError:
    if isinstance(error, PageError):
        return error
    if isinstance(error, StateError):
        # Only log the error: it may contain an internal address, and the request is unauthenticated.
        warn_throttled("state_unavailable", "store", detail=str(error))
        advice = "Sessions are kept there, so nobody can use the console or sign out until it is back. "
        advice += "Calls are still decided by the policy file. The gateway's log has the cause."
        return PageError(503, "store_down", "The state store cannot be reached", advice)
    report_bug(error, page="console")
    advice = "The gateway's log has the details. If you submitted a change, check whether it took effect."
    return PageError(500, "internal_error", "The console had an internal error", advice)

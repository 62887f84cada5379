"""Dispatches the public pages and their assets, and sets the headers that keep a link private."""

from aiohttp import hdrs, web
from multidict import CIMultiDict

from gateway.pages.assets import ASSETS, SECURITY_HEADERS, read_asset
from gateway.portal.apply_page import ApplyPage
from gateway.portal.page_context import PageContext, create_page_rate_error
from gateway.portal.private_keys import STATUS_PAGE
from gateway.portal.status_page import StatusPage
from gateway.server.connection import Response
from gateway.server.errors import RefusalError
from gateway.server.services import Services
from gateway.state.limiter import RateLimiter

MAX_PAGES_PER_MINUTE = 300
"""For each source address and process."""

# Even a same-origin Referer would copy the private link into the proxy's log of the stylesheet's request.
_HEADERS = SECURITY_HEADERS | {"Referrer-Policy": "no-referrer", "X-Robots-Tag": "noindex"}


class ApplicationRoutes:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._limiter = RateLimiter(None, services.report_state_error)

    async def handle(self, http_request: web.BaseRequest, _request_id: str) -> Response:
        response = await self._dispatch_request(http_request)
        response.headers.update(_HEADERS)
        return response

    async def _dispatch_request(self, http_request: web.BaseRequest) -> Response:
        if (name := http_request.path.rpartition("/")[2]) in ASSETS:
            return Response(200, CIMultiDict({hdrs.CONTENT_TYPE: ASSETS[name]}), read_asset(name))
        context = PageContext(self._services, http_request)
        key = (context.source, "", "")
        if retry_after := self._limiter.count_local_calls(key, MAX_PAGES_PER_MINUTE, 60, context.now, 1):
            return context.render_page("error", create_page_rate_error(retry_after), url=None)
        if http_request.method not in ("GET", "HEAD", "POST"):
            error = RefusalError(405, "method_not_allowed", "Use GET or POST.", {"Allow": "GET, HEAD, POST"})
            return context.render_page("error", error, url=None)
        return await (StatusPage(context) if name == STATUS_PAGE else ApplyPage(context)).handle()

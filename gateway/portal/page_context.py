"""One request to a public page: its checks, its rate limits, and the rendering of its response."""

import time
from datetime import UTC, datetime
from functools import cache
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl

from aiohttp import hdrs, web
from multidict import CIMultiDict, MultiDict

from gateway.common.source_address import get_source_address
from gateway.portal import dns_proof
from gateway.portal.application_form import FIELDS
from gateway.portal.private_keys import KEY_COOKIE, build_status_url, is_valid_key
from gateway.server import transport
from gateway.server.apply_tokens import VALIDITY_DAYS
from gateway.server.connection import Response
from gateway.server.errors import RefusalError
from gateway.server.services import Services
from gateway.state.applications.records import RETENTION_DAYS, Requester

if TYPE_CHECKING:
    import jinja2

MAX_BODY_BYTES = 64 << 10
MAX_FORM_FIELDS = 1000
MAX_WRITES_PER_HOUR = 60
MAX_DNS_CHECKS_PER_MINUTE = 10


class PageContext:
    def __init__(self, services: Services, http_request: web.BaseRequest) -> None:
        self.services, self.http_request, self.now = services, http_request, time.time()
        self.policy, self.snapshot = services.generation.policy, services.generation.snapshot
        self.source = get_source_address(http_request, self.snapshot.config.trusted_proxies)

    @property
    def known_scopes(self) -> dict[str, list[str]]:
        """The catalog's scopes, each with the names of the tools that need it."""
        tools = self.snapshot.tools.values()
        scopes = sorted({scope for tool in tools for scope in tool.scopes})
        return {scope: [tool.name for tool in tools if scope in tool.scopes] for scope in scopes}

    @property
    def saved_status_url(self) -> str | None:
        """The private link of this browser's last application."""
        key = self.http_request.cookies.get(KEY_COOKIE, "")
        return build_status_url(key) if is_valid_key(key) else None

    def format_key_cookie(self, key: str) -> str:
        """Return the Set-Cookie value that saves `key`, or that deletes the cookie if `key` is empty."""
        secure = "; Secure" if self.snapshot.config.resource.startswith("https:") else ""
        max_age = RETENTION_DAYS * 86400 if key else 0
        return f"{KEY_COOKIE}={key}; Max-Age={max_age}; HttpOnly; SameSite=Lax{secure}"

    async def read_form(self) -> MultiDict[str]:
        """Return the submitted fields. Raises RefusalError."""
        # Another site could otherwise prefill the form with a private key that it knows.
        if self.http_request.headers.get("Sec-Fetch-Site", "same-origin") not in ("same-origin", "none"):
            raise RefusalError(403, "wrong_origin", "This form came from another site. Nothing was saved.")
        limits = self.snapshot.config.limits.model_copy(update={"request_bytes": MAX_BODY_BYTES})
        body = await transport.read_body(self.http_request, limits, "application/x-www-form-urlencoded")
        try:
            return MultiDict(parse_qsl(body.decode(errors="replace"), max_num_fields=MAX_FORM_FIELDS))
        except ValueError:
            raise RefusalError(
                400, "bad_body", f"A form may have at most {MAX_FORM_FIELDS} fields."
            ) from None

    async def consume_write_quota(self, requester: Requester) -> None:
        """Raises RefusalError. The key has the source, because others may hold the link of `requester`."""
        await self._consume_quota(("page_write", self.source, requester.user), MAX_WRITES_PER_HOUR, 3600)

    async def check_dns(self, hosts: list[str], application_id: str) -> dict[str, dns_proof.DnsResult]:
        """Raises RefusalError if the source address is over its limit."""
        await self._consume_quota(("dns_check", self.source, ""), MAX_DNS_CHECKS_PER_MINUTE, 60)
        resolvers = self.snapshot.config.applications.dns_resolvers
        return await dns_proof.check_hosts(hosts, application_id, resolvers)

    def render_page(self, template: str, error: RefusalError | None = None, **values: Any) -> Response:
        html = _get_environment().get_template(f"{template}.html").render(values, error=error, context=self)
        headers = CIMultiDict(error.headers if error else {})
        headers[hdrs.CONTENT_TYPE] = "text/html; charset=utf-8"
        return Response(error.status if error else 200, headers, html.encode(errors="replace"))

    async def _consume_quota(self, key: tuple[str, str, str], limit: int, period: int) -> None:
        if retry_after := await self.services.limiter.consume_call_quota(key, limit, period, self.now):
            raise create_page_rate_error(retry_after)


def create_saved_redirect(key: str) -> Response:
    return Response(303, CIMultiDict(Location=f"{build_status_url(key)}&done=saved"))


def create_page_rate_error(retry_after: int) -> RefusalError:
    message = f"There were too many requests from your address. Try again in {retry_after} seconds."
    return RefusalError(429, "rate_limited", message, {"Retry-After": str(retry_after)})


def create_store_error() -> RefusalError:
    message = "Applications are unavailable right now. Try again later."
    return RefusalError(503, "store_down", message, {"Retry-After": "30"})


@cache
def _get_environment() -> "jinja2.Environment":
    """Import Jinja on first use, so that a process that serves no page does not hold it in memory."""
    from gateway.pages.templating import create_environment

    environment = create_environment("gateway.portal")
    environment.globals |= {
        "FIELDS": FIELDS,
        "RETENTION_DAYS": RETENTION_DAYS,
        "VALIDITY_DAYS": VALIDITY_DAYS,
        "dns_proof": dns_proof,
    }
    environment.filters["format_time"] = lambda at: f"{datetime.fromtimestamp(at, UTC):%d %b %Y, %H:%M} UTC"
    return environment

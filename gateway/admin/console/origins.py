"""Validation of the Host and Origin headers.

A loopback listener needs it too, because any page in the approver's browser can send requests to loopback.
"""

from aiohttp import web
from yarl import URL

from gateway.admin.console.errors import PageError
from gateway.common.urls import is_loopback


def check_origin(request: web.Request, console_url: str | None) -> None:
    """Raise PageError if Host is neither loopback nor `console_url`, or if a POST is cross-origin."""
    public_origin = URL(console_url).origin() if console_url else None
    host_origin = _parse_host_origin(request, public_origin.scheme if public_origin else "http")
    is_local = is_loopback(host_origin.host or "")
    # With DNS rebinding, another site's requests would be same-origin and pass the Origin check below.
    if not is_local and (public_origin is None or str(host_origin) != str(public_origin)):
        raise PageError(403, "wrong_host", "This is not the console's address", "Set admin.url to use it.")
    allowed_origins = {
        str(public_origin) if public_origin else "",
        f"http://{request.host}" if is_local else "",
    } - {""}
    if request.method == "POST" and request.headers.get("Origin") not in allowed_origins:
        advice = "Nothing was changed. If the console is behind a proxy, set admin.url to its address."
        raise PageError(403, "wrong_origin", "This form came from another site", advice)


def is_https(request: web.Request, console_url: str | None) -> bool:
    """Return whether the browser used an https:// `console_url`, as opposed to a forwarded local port."""
    if not console_url or URL(console_url).scheme != "https":
        return False
    # A proxy may replace Host with its upstream's loopback address.
    return (
        not is_loopback(_parse_host_origin(request, "https").host or "")
        or request.headers.get("Origin", "").startswith("https:")
        or request.headers.get("X-Forwarded-Proto") == "https"
    )


def _parse_host_origin(request: web.Request, scheme: str) -> URL:
    try:
        return URL(f"{scheme}://{request.headers.get('Host', '')}").origin()
    except ValueError:
        return URL()

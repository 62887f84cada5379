"""Identifies a connector by its redirect URIs, for issuers where each of its users has a new client id.

A registrant can claim any name, but authorization codes are sent only to its redirect URIs.
"""

import re
from ipaddress import ip_address
from urllib.parse import unquote

from gateway.auth.caller import Registration
from gateway.common.urls import is_loopback

# RFC 3986, appendix B, without the query and the fragment. It matches any string.
_URI = re.compile(r"(?:([^:/?#]+):)?(?://(?:[^/?#]*@)?([^/?#]*?)(?::(\d*))?(?=[/?#]|$))?([^?#]*)", re.DOTALL)
_DEFAULT_PORTS = {"http": "80", "https": "443"}
_USER_GRANTS = frozenset({"authorization_code", "refresh_token"})
_LOCAL_HOST_SUFFIXES = (".localhost", ".local", ".internal")
_LOOPBACK_PORT = re.compile(r"(https?://(?:localhost|127\.0\.0\.1|\[::1\]))(?::[0-9]{1,5})?(?=[/?]|$)")
# A browser or the operating system handles these, so none is an app's private scheme (RFC 8252, 7.1).
_RESERVED_SCHEMES = frozenset({
    "about", "blob", "content", "data", "file", "filesystem", "ftp", "http", "https", "intent", "jar",
    "javascript", "mailto", "smb", "vbscript", "view-source", "ws", "wss",
})  # fmt: skip
MAX_URI_LENGTH = 2048
# RFC 3986 without a wildcard, a comma, a fragment, user information, a dot segment or an escape in the path.
_LITERAL_URI = re.compile(
    r"[a-z][a-z0-9+.-]{0,40}:"
    r"(//(([\w-]+(\.[\w-]+)*|\[[0-9A-Fa-f:.]+\])(:(?P<port>[1-9]\d{0,4}))?)?|(?=/[^/]))"
    r"(/(?!\.\.?([/?;]|$))[\w.~:@!$&'()+;=-]*)*"
    r"(\?([\w.~:@!$&'()+;=/?\[\]-]|%[0-9A-Fa-f]{2})*)?",
    re.ASCII,
)
# Most URIs have this form, which `canonicalize_uri` would not change. Parsing one takes 20 times as long.
_CANONICAL_URI = re.compile(r"https://((?:[a-z0-9-]+\.)+[a-z]+)(?:/[A-Za-z0-9_~-][A-Za-z0-9_.~-]*)*")


def _split_uri(uri: str) -> tuple[str, str, str, str]:
    """Return the scheme, host, port and path of `uri`, normalized as a browser would."""
    scheme, host, port, path = _URI.match(uri.strip().replace("\\", "/")).groups("")  # type: ignore[union-attr]
    return scheme.lower(), unquote(host).lower().rstrip("."), port.lstrip("0"), path


def get_uri_host(uri: str) -> str:
    match = _CANONICAL_URI.fullmatch(uri)
    return match[1] if match else _split_uri(uri)[1]


def remove_loopback_port(uri: str) -> str:
    """Remove the port of a loopback URI. A native app chooses a free one when it starts (RFC 8252)."""
    match = _LOOPBACK_PORT.match(uri)
    return match[1] + uri[match.end() :] if match else uri


def canonicalize_uri(uri: str) -> str:
    """Return one form for all equivalent URIs, so that another spelling cannot bypass a denial."""
    if _CANONICAL_URI.fullmatch(uri):
        return uri
    scheme, host, port, path = _split_uri(uri)
    if is_loopback(host.strip("[]")):
        host, port = "localhost", ""  # A native app may use any port and any loopback host (RFC 8252).
    segments: list[str] = []
    # Keep %2A encoded. Otherwise denying one client's URI could deny a whole pattern.
    for segment in unquote(re.sub("%2[Aa]", "%252A", path)).split("/"):
        if segment == "..":
            del segments[-1:]
        elif segment not in ("", "."):
            segments.append(segment)
    authority = host if port in ("", _DEFAULT_PORTS.get(scheme)) else f"{host}:{port}"
    return "/".join([f"{scheme}:", "", authority, *segments])


def is_public_https_uri(uri: str) -> bool:
    """Return whether only the owner of its host can receive a code at `uri`.

    Any local program can receive a loopback or private-scheme redirect, and plain HTTP can be intercepted.
    """
    scheme, host, _, _ = _split_uri(uri)
    # Browsers parse a host that ends in a number, such as 127.1, as an IP address.
    if ":" not in host and "." in host and host.rpartition(".")[2][:1].isalpha():
        is_public = not host.endswith(_LOCAL_HOST_SUFFIXES)
    else:
        try:
            is_public = ip_address(host.strip("[]")).is_global
        except ValueError:
            is_public = False
    return scheme == "https" and is_public


def is_native_uri(uri: str) -> bool:
    """Return whether `uri` leads to a program on the user's machine: by loopback or by a private scheme."""
    return bool(_LOOPBACK_PORT.match(uri)) or _split_uri(uri)[0] not in {"", *_RESERVED_SCHEMES}


def is_literal_uri(uri: str) -> bool:
    """Return whether an approval can list `uri`, and it neither is a pattern nor disguises another URI."""
    match = _LITERAL_URI.fullmatch(uri) if len(uri) <= MAX_URI_LENGTH else None
    if not match or int(match["port"] or 0) > 65535:
        return False
    return is_public_https_uri(uri) or is_native_uri(uri)


def find_ineligibility_reason(registration: Registration) -> str | None:
    """Return why no `redirect_uris` approval can match `registration`, or None if one can."""
    if not registration.redirect_uris:
        return "it has no redirect URI"
    if registration.overflow_uris is None:
        return "its redirect URIs exceed the size limit, so every denied or pending redirect URI matches it"
    if not _USER_GRANTS.issuperset(registration.grant_types):
        other_grants = ", ".join(sorted(set(registration.grant_types) - _USER_GRANTS))
        return f"it can get tokens without a redirect ({other_grants})"
    if not registration.verified:
        # Otherwise a client could obtain tokens at its own URI, then replace that with an approved URI.
        return "its redirect URIs are not verified, so its tokens may have gone to another address"
    return None

"""The static files of every page, and the response headers that allow a page to load nothing else."""

from functools import cache
from importlib.resources import files

ASSETS = {"console.css": "text/css", "icon.svg": "image/svg+xml"}
SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; "
    "base-uri 'none'; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",  # With no-referrer, browsers would send `Origin: null` with forms.
    "X-Content-Type-Options": "nosniff",
}


@cache
def read_asset(name: str) -> bytes:
    return (files(__package__) / name).read_bytes()

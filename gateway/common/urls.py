"""Validated config types for URLs, origins, host names and listen addresses."""

import re
from collections.abc import Collection
from contextlib import suppress
from functools import lru_cache
from ipaddress import ip_address
from typing import Annotated, NamedTuple

from pydantic import AfterValidator, PlainValidator
from yarl import URL

_HOST = re.compile(r"([\w*-]+\.)*[\w*-]+\.?|.*:.*")  # yarl has checked an IPv6 address.
_EXTENSION_ORIGIN = re.compile(r"(chrome|moz|safari-web)-extension://[A-Za-z0-9-]+/?")


@lru_cache(maxsize=1024)  # `ip_address` is slow to reject a host name.
def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def is_secure(url: URL, plain_http_hosts: Collection[str] = ()) -> bool:
    """Return whether `url` is HTTPS, or plain HTTP to loopback or to a host in `plain_http_hosts`."""
    host = url.host or ""
    return url.scheme == "https" or (url.scheme == "http" and (is_loopback(host) or host in plain_http_hosts))


def _parse_host_name(text: str) -> str:
    host = text.strip("[]").lower()
    with suppress(ValueError):
        return str(ip_address(host))
    if not re.fullmatch(r"([\w-]+\.)*[\w-]+\.?", host):
        raise ValueError("write one exact host, with no scheme, port or *, such as hydra-admin.ory.svc.")
    return host


def _validate_web_url(text: str) -> str:
    url = URL(text)
    if url.scheme not in ("http", "https") or not url.host or any(c.isspace() or c in '"\\' for c in text):
        raise ValueError("write a whole URL, such as https://example.com/path.")
    if not _HOST.fullmatch(url.raw_host or ""):
        raise ValueError("this URL's host is not a name or an address. Correct it.")
    if url.user or url.password:
        raise ValueError("a URL must not contain a user name or a password. Remove them.")
    return text


def _validate_secure_url(text: str) -> str:
    if not is_secure(URL(text)):
        raise ValueError("plain HTTP to another host would expose tokens. Use https://.")
    return text


def _validate_base_url(text: str) -> str:
    if "?" in text or "#" in text:
        raise ValueError("this URL must not have a query or a fragment. Remove it.")
    return text


def _parse_origin(text: str) -> str:
    if _EXTENSION_ORIGIN.fullmatch(text):
        return text.removesuffix("/")
    url = URL(_validate_base_url(_validate_web_url(text)))
    if url.path != "/" or "*" in text:
        raise ValueError("an origin is a scheme and an exact host, such as https://app.example.")
    return str(url.origin())


class Address(NamedTuple):
    host: str
    port: int

    @property
    def local_url(self) -> str:
        """The URL for connecting to this address from the same host. A wildcard becomes loopback."""
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host)  # noqa: S104
        return f"http://{self._replace(host=host)}"

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def _parse_address(value: object) -> Address:
    host, _, port = str(value).rpartition(":")
    if not host or "/" in host or not port.isdecimal() or int(port) > 65535:
        raise ValueError("write a host and a port, such as 127.0.0.1:8080.")
    return Address(host.strip("[]"), int(port))


HostName = Annotated[str, AfterValidator(_parse_host_name)]
WebUrl = Annotated[str, AfterValidator(_validate_web_url)]
BaseUrl = Annotated[WebUrl, AfterValidator(_validate_base_url)]
SecureUrl = Annotated[WebUrl, AfterValidator(_validate_secure_url)]
SecureBaseUrl = Annotated[BaseUrl, AfterValidator(_validate_secure_url)]
Origin = Annotated[str, AfterValidator(_parse_origin)]
ListenAddress = Annotated[Address, PlainValidator(_parse_address, json_schema_input_type=str)]

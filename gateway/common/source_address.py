"""The source address of a request, as a key for rate limits. It never affects a policy decision."""

import re
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from typing import TYPE_CHECKING, Annotated

from pydantic import PlainValidator

if TYPE_CHECKING:  # Every command imports this module with the config, and few need aiohttp.
    from aiohttp import web

MAX_PROXY_HOPS = 16
IPV6_PREFIX_LENGTH = 48
"""One site is commonly allocated a /48, and can send from any address in it."""

Networks = tuple[IPv4Network | IPv6Network, ...]

_NAMED_NETWORKS = {
    "loopback": "127.0.0.0/8 ::1",
    "private_ranges": "127.0.0.0/8 ::1 10.0.0.0/8 172.16.0.0/12 192.168.0.0/16 fc00::/7",
}
# Some load balancers append the port: 192.0.2.1:4711 or [2001:db8::1]:4711.
_HOST_AND_PORT = re.compile(r"\[(.+)\](?::\d+)?|([^:]+):\d+")


def parse_networks(value: object) -> Networks:
    """Parse a list, or space-separated text, of addresses, CIDR ranges and names in `_NAMED_NETWORKS`."""
    names = " ".join(map(str, value if isinstance(value, list | tuple) else [value])).split()
    try:
        return tuple(ip_network(text) for name in names for text in _NAMED_NETWORKS.get(name, name).split())
    except ValueError:
        raise ValueError(
            "write IP addresses, CIDR ranges such as 10.1.0.0/16, loopback or private_ranges."
        ) from None


TrustedProxies = Annotated[Networks, PlainValidator(parse_networks, json_schema_input_type=str | list[str])]


def get_source_address(request: "web.BaseRequest", trusted_proxies: Networks) -> str:
    """Return the nearest hop that is not in `trusted_proxies`: an IPv4 address, or an IPv6 network.

    Each proxy appends its peer to X-Forwarded-For, so the header is read from right to left. The entries to
    the left of the first untrusted address are client input, and are never used.
    """
    address = _parse_address(request.remote or "")
    if address is None:
        return "unknown"
    hops = ",".join(request.headers.getall("X-Forwarded-For", ())).rsplit(",", MAX_PROXY_HOPS)
    for hop in reversed(hops):
        is_trusted = any(address in network for network in trusted_proxies)
        if not is_trusted or (forwarded_address := _parse_address(hop.strip())) is None:
            break
        address = forwarded_address
    if address.version == 4:
        return str(address)
    return str(IPv6Network((int(address), IPV6_PREFIX_LENGTH), strict=False))


def _parse_address(text: str) -> IPv4Address | IPv6Address | None:
    if match := _HOST_AND_PORT.fullmatch(text):
        text = match[1] or match[2]
    try:
        address = ip_address(text)
    except ValueError:
        return None
    return (address.ipv4_mapped or address) if address.version == 6 else address

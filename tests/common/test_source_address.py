"""Which address a request is attributed to. Every connection here is from 127.0.0.1."""

import pytest
from aiohttp import web

from gateway.common.source_address import get_source_address, parse_networks


@pytest.mark.parametrize(
    ("trusted_proxies", "header_values", "expected"),
    [
        ("loopback", [], "127.0.0.1"),
        ("loopback", ["192.0.2.1"], "192.0.2.1"),
        ([], ["192.0.2.1"], "127.0.0.1"),
        ("10.0.0.0/8", ["192.0.2.1"], "127.0.0.1"),
        ("loopback", ["198.51.100.9, 192.0.2.1"], "192.0.2.1"),
        ("loopback", ["198.51.100.9", "192.0.2.1"], "192.0.2.1"),
        ("loopback", ["198.51.100.9, 127.0.0.1, 192.0.2.1,127.0.0.1"], "192.0.2.1"),
        ("loopback", ["192.0.2.1, 10.1.2.3"], "10.1.2.3"),
        ("private_ranges", ["198.51.100.9, 192.0.2.1, 10.1.2.3, 172.18.0.1"], "192.0.2.1"),
        ("private_ranges", ["10.1.2.3"], "10.1.2.3"),
        ("loopback 10.1.0.0/16", ["192.0.2.1, 10.2.0.1, 10.1.0.1"], "10.2.0.1"),
        (["127.0.0.1", "2001:db8::1"], ["192.0.2.1, 2001:db8::1"], "192.0.2.1"),
        ("loopback", ["192.0.2.1, unknown"], "127.0.0.1"),
        ("loopback", ["192.0.2.1,"], "127.0.0.1"),
        ("loopback", ["192.0.2.1" + ", 127.0.0.2" * 100], "127.0.0.2"),
        ("loopback", ["192.0.2.1:4711"], "192.0.2.1"),
        ("loopback", ["::ffff:192.0.2.1, ::ffff:127.0.0.1"], "192.0.2.1"),
        ("loopback", ["2001:db8:1:ffff::1"], "2001:db8:1::/48"),
        ("loopback", ["[2001:DB8:2::9]:4711"], "2001:db8:2::/48"),
        ("loopback", ["fe80::1%eth0"], "fe80::/48"),
    ],
)
async def test_the_source_is_the_nearest_untrusted_hop(
    aiohttp_raw_server, session, trusted_proxies, header_values, expected
):
    async def handle_request(request):
        return web.Response(text=get_source_address(request, parse_networks(trusted_proxies)))

    server = await aiohttp_raw_server(handle_request)
    headers = [("X-Forwarded-For", value) for value in header_values]
    async with session.get(server.make_url("/"), headers=headers) as response:
        assert await response.text() == expected


@pytest.mark.parametrize("value", ["proxy.example", "10.1.2.3/8", "10.0.0.1,10.0.0.2", None, [{"a": 1}]])
def test_an_invalid_network_is_rejected(value):
    with pytest.raises(ValueError, match="CIDR"):
        parse_networks(value)

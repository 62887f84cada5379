import asyncio

import dns.message
import dns.rcode
import dns.rrset
import pytest

from tests.portal.applicant import build_config


class MockResolver(asyncio.DatagramProtocol):
    """Answers from `records`, TXT values by name, unless `is_silent`. `queries` has each name."""

    def __init__(self):
        self.records, self.queries, self.is_silent = {}, [], False

    def connection_made(self, transport):
        self._transport, self.port = transport, transport.get_extra_info("sockname")[1]

    def datagram_received(self, data, address):
        query = dns.message.from_wire(data)
        name, response = query.question[0].name, dns.message.make_response(query)
        self.queries.append(name.to_text(omit_final_dot=True))
        if value := self.records.get(self.queries[-1]):
            response.answer.append(dns.rrset.from_text(name, 0, "IN", "TXT", value))
        else:
            response.set_rcode(dns.rcode.NXDOMAIN)
        if not self.is_silent:
            self._transport.sendto(response.to_wire(), address)


@pytest.fixture
async def resolver():
    loop = asyncio.get_running_loop()
    transport, resolver = await loop.create_datagram_endpoint(MockResolver, local_addr=("127.0.0.1", 0))
    yield resolver
    transport.close()


@pytest.fixture
def run_portal(run_gateway, issuer, resolver):
    """Return a function that runs a gateway whose policy has no `approval_url`."""
    return lambda **config: run_gateway(build_config(issuer, resolver.port, **config), {"approval_url": None})


@pytest.fixture
async def portal(run_portal):
    return await run_portal()


@pytest.fixture
def applications(portal):
    return portal.gateway.services.store.applications

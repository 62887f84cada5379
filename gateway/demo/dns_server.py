"""A mock DNS server, so that an applicant can prove a domain and no query leaves the machine."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any, cast

import dns.exception
import dns.message
import dns.rdataclass
import dns.rdatatype
import dns.rrset
from dns.rdtypes.ANY.TXT import TXT

from gateway.common.urls import Address

_MAX_VALUE_BYTES = 255


class _TxtProtocol(asyncio.DatagramProtocol):
    def __init__(self, records_path: Path) -> None:
        self._records_path = records_path

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.DatagramTransport, transport)

    def datagram_received(self, data: bytes, address: tuple[str | Any, int]) -> None:
        with suppress(dns.exception.DNSException, OSError):  # The resolver reports a failed lookup.
            response = dns.message.make_response(dns.message.from_wire(data))
            for question in response.question:
                if records := list(self._read_records(question.name.to_text(omit_final_dot=True))):
                    response.answer.append(dns.rrset.from_rdata_list(question.name, 0, records))
            self._transport.sendto(response.to_wire(), address)

    def _read_records(self, name: str) -> Iterator[TXT]:
        for words in map(bytes.split, self._records_path.read_bytes().splitlines()):
            if len(words) == 2 and words[0] == name.encode():
                yield TXT(dns.rdataclass.IN, dns.rdatatype.TXT, [words[1][:_MAX_VALUE_BYTES]])


@asynccontextmanager
async def serve_txt_records(records_path: Path) -> AsyncIterator[Address]:
    """Answer on a free loopback port from `records_path`, which has a `NAME VALUE` line for each record."""
    transport, _ = await asyncio.get_running_loop().create_datagram_endpoint(
        lambda: _TxtProtocol(records_path), local_addr=("127.0.0.1", 0)
    )
    try:
        yield Address(*transport.get_extra_info("sockname"))
    finally:
        transport.close()

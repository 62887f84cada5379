"""Checks the TXT record by which an applicant proves control of a redirect host.

The record's value has the application's id, so a published record proves nothing for another application.
"""

import asyncio
from collections.abc import Sequence
from typing import Literal

from gateway.common.urls import Address

TIMEOUT_SECONDS = 4.0

DnsResult = Literal["proven", "no_record", "wrong_value", "lookup_failed"]


def get_record_name(host: str) -> str:
    return f"_signalraven-verify.{host}"


def get_record_value(application_id: str) -> str:
    return f"signalraven-application={application_id}"


async def check_hosts(
    hosts: Sequence[str], application_id: str, resolvers: Sequence[Address]
) -> dict[str, DnsResult]:
    expected_value = get_record_value(application_id).encode()
    results = await asyncio.gather(*(_check_host(host, expected_value, resolvers) for host in hosts))
    return dict(zip(hosts, results, strict=True))


async def _check_host(host: str, expected_value: bytes, resolvers: Sequence[Address]) -> DnsResult:
    from dns.asyncresolver import Resolver
    from dns.exception import DNSException
    from dns.nameserver import Do53Nameserver
    from dns.resolver import NXDOMAIN, NoAnswer

    try:
        resolver = Resolver(configure=not resolvers)
        if resolvers:
            resolver.nameservers = [Do53Nameserver(*address) for address in resolvers]
        # The final dot makes the name absolute, so that no search domain is appended.
        answer = await resolver.resolve(f"{get_record_name(host)}.", "TXT", lifetime=TIMEOUT_SECONDS)
    except (NXDOMAIN, NoAnswer):
        return "no_record"
    except (DNSException, OSError):
        return "lookup_failed"
    return "proven" if any(b"".join(record.strings) == expected_value for record in answer) else "wrong_value"

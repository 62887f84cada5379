"""The `applications` section of gateway.yaml."""

from ipaddress import ip_address
from typing import Annotated

from pydantic import AfterValidator

from gateway.common.model import Model, NullAsEmpty, OneOrMany
from gateway.common.urls import Address, ListenAddress


def _require_ip_address(address: Address) -> Address:
    try:
        ip_address(address.host)
    except ValueError:
        raise ValueError("write an IP address and a port, such as 10.0.0.2:53.") from None
    return address


class Applications(Model):
    dns_resolvers: Annotated[
        OneOrMany[Annotated[ListenAddress, AfterValidator(_require_ip_address)]], NullAsEmpty
    ] = ()
    """The resolvers that look up an applicant's TXT record. Default: those in /etc/resolv.conf."""

"""The listening sockets, bound before anything else starts."""

import socket
from typing import NamedTuple

from gateway.common.urls import Address
from gateway.config.model import Config

BACKLOG = 2048
SEND_TIMEOUT_SECONDS = 75


class BindError(Exception):
    """A listen address cannot be bound."""


class ListenSockets(NamedTuple):
    main: socket.socket
    admin: socket.socket | None = None


def bind_socket(address: Address) -> socket.socket:
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    # Without this, [::] would refuse IPv4 clients, such as a proxy that connects to 127.0.0.1.
    is_dual_stack = family == socket.AF_INET6 and socket.has_dualstack_ipv6()
    try:
        listener = socket.create_server(address, family=family, backlog=BACKLOG, dualstack_ipv6=is_dual_stack)
    except OSError as error:
        cause = (error.strerror or str(error)).partition(" (")[0]
        raise BindError(f"cannot listen on {address}: {cause}. Free the port, or choose another.") from None
    if hasattr(socket, "TCP_USER_TIMEOUT"):  # Linux
        # Otherwise a client that stops reading would hold its connection and response buffer indefinitely.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, SEND_TIMEOUT_SECONDS * 1000)
    return listener


def bind_listen_sockets(config: Config) -> ListenSockets:
    return ListenSockets(
        bind_socket(config.listen), bind_socket(config.admin.listen) if config.admin else None
    )


def get_socket_address(listener: socket.socket) -> Address:
    return Address(*listener.getsockname()[:2])

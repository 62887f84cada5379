import socket

import pytest

from gateway.common.urls import Address
from gateway.runtime.sockets import bind_socket


@pytest.mark.skipif(not socket.has_dualstack_ipv6(), reason="the host has no IPv6")
def test_the_ipv6_wildcard_accepts_ipv4_connections():
    with bind_socket(Address("::", 0)) as listener:
        socket.create_connection(("127.0.0.1", listener.getsockname()[1])).close()
        connection, (peer_host, *_) = listener.accept()
        connection.close()

    assert peer_host == "::ffff:127.0.0.1"

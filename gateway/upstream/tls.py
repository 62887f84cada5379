"""TLS session resumption for API connections, which asyncio and aiohttp lack.

Callers never share a connection, so new ones are frequent. A resumed handshake skips parsing and verifying
the certificate chain. A session identifies only the server, and each connection still has its own keys.
"""

import ssl
import sys
from typing import Any

from cachetools import TTLCache

CAN_RESUME = sys.version_info >= (3, 13, 1)
"""Earlier versions can leak 6 KiB each time that `SSLObject.session` is read."""
SESSION_TTL_SECONDS = 300
"""Only a full handshake saves a session, so the API's certificate is verified again at least this often."""


class SessionCache:
    """The last TLS session, which only a connection to the same host name resumes."""

    def __init__(self) -> None:
        self._sessions = TTLCache[str | None, ssl.SSLSession | None](1, SESSION_TTL_SECONDS)

    def has_session(self) -> bool:
        return any(self._sessions.values())

    def suspend_resumption(self) -> None:
        """Neither resume nor save a session with the last host for SESSION_TTL_SECONDS."""
        self._sessions.update(dict.fromkeys(self._sessions))

    def create_context(self) -> ssl.SSLContext:
        """Return a default client context whose connections use this cache."""
        sessions = self._sessions

        class ResumingObject(ssl.SSLObject):
            _has_started = _has_read = False

            def do_handshake(self) -> None:
                if not self._has_started and (session := sessions.get(self.server_hostname)):
                    self.session = session
                self._has_started = True
                super().do_handshake()

            def read(self, *arguments: Any) -> bytes:
                data = super().read(*arguments)
                if not self._has_read:  # TLS 1.3 sends its ticket after the handshake.
                    self._has_read = True
                    can_save = not self.session_reused and sessions.get(self.server_hostname, True)
                    if can_save and (session := self.session) and session.has_ticket:
                        sessions[self.server_hostname] = session
                return data

        context = ssl.create_default_context()
        context.set_alpn_protocols(["http/1.1"])
        if CAN_RESUME:
            context.sslobject_class = ResumingObject
        return context

"""RFC 9728 metadata, and the RFC 6750 challenges that point to it."""

from collections.abc import Iterable

from aiohttp import hdrs
from authlib.oauth2.base import quoted_string
from authlib.oauth2.rfc9728 import get_well_known_url
from multidict import MultiMapping

from gateway.common import jsontext
from gateway.common.model import SCOPE_PATTERN
from gateway.config.snapshot import Snapshot
from gateway.mcp.messages import Request
from gateway.server.errors import RefusalError

_OPENAI_CLIENT_NAMES = ("openai-mcp", "codex-mcp-client")  # ChatGPT and Codex.


def expects_challenge_in_result(headers: MultiMapping[str], request: Request) -> bool:
    """Return whether the client requests more scopes after a tool error, and not after a 403.

    The client's own name selects only the form of the refusal, so it grants nothing.
    """
    names = (headers.get(hdrs.USER_AGENT, ""), request.get_client_name() or "")
    return any(name.lower().startswith(_OPENAI_CLIENT_NAMES) for name in names)


class Challenges:
    def __init__(self, snapshot: Snapshot) -> None:
        self._scopes = snapshot.config.auth.scopes
        # Many clients do not request more scopes after a 403, so the default includes every read scope.
        initial_scopes = self._scopes.get_first_sign_in_scopes(snapshot.tools.read_scopes)
        self.metadata_url = get_well_known_url(snapshot.config.resource, external=True)
        self.metadata = jsontext.encode(
            {
                "resource": snapshot.config.resource,
                "authorization_servers": [snapshot.config.auth.issuer],
                "scopes_supported": initial_scopes,
                "bearer_methods_supported": ["header"],
            }
        )
        self._initial_attributes = self._format_attributes(initial_scopes)

    def create_missing_token_error(self) -> RefusalError:
        headers = {"WWW-Authenticate": f"Bearer {self._initial_attributes}"}
        return RefusalError(401, "missing_token", "Send an OAuth access token as a Bearer token.", headers)

    def create_invalid_token_error(self, reason: str, message: str) -> RefusalError:
        return _create_challenge_error(401, "invalid_token", reason, message, self._initial_attributes)

    def create_multiple_tokens_error(self) -> RefusalError:
        return _create_challenge_error(
            400, "invalid_request", "two_tokens", "Send one Authorization header.", self._initial_attributes
        )

    def create_insufficient_scope_error(
        self, token_scopes: frozenset[str], required_scopes: frozenset[str]
    ) -> RefusalError:
        step_up_scopes = filter(
            SCOPE_PATTERN.fullmatch, self._scopes.get_step_up_scopes(token_scopes, required_scopes)
        )
        missing_scopes = self._scopes.to_advertised_names(required_scopes - token_scopes)
        message = f"This tool needs the scope {' '.join(missing_scopes)}."
        return _create_challenge_error(
            403, "insufficient_scope", "insufficient_scope", message, self._format_attributes(step_up_scopes)
        )

    def _format_attributes(self, scopes: Iterable[str]) -> str:
        scope = f", scope={quoted_string(names)}" if (names := " ".join(scopes)) else ""
        return f"resource_metadata={quoted_string(self.metadata_url)}{scope}"


def _create_challenge_error(
    status: int, error: str, reason: str, message: str, attributes: str
) -> RefusalError:
    challenge = f'Bearer error="{error}", {attributes}, error_description={quoted_string(message)}'
    return RefusalError(status, reason, message, {"WWW-Authenticate": challenge}, error)

"""The token in a link to /mcp/apply: a connector id, a dot, and then four fields in hexadecimal.

The fields are the expiry day, the user's digest, the workspace's digest and the MAC. A model reads the link,
so the digests are keyed, and the token is shorter than a JWT.
"""

import hmac
import re
from functools import lru_cache
from hashlib import blake2b
from typing import NamedTuple

from gateway.state.applications.records import Requester
from gateway.state.connectors.records import DIGEST_LENGTH
from gateway.state.encoding import encode_key

VALIDITY_DAYS = 14
MAC_LENGTH = 24

_NO_WORKSPACE = "0" * DIGEST_LENGTH
_DIGEST = f"([0-9a-f]{{{DIGEST_LENGTH}}})"
_TOKEN = re.compile(rf"(([!-~]+)\.([0-9a-f]{{4}}){_DIGEST}{_DIGEST})([0-9a-f]{{{MAC_LENGTH}}})")


class ApplyToken(NamedTuple):
    text: str
    connector: str
    requester: Requester


@lru_cache(maxsize=4096)
def create_token(key: bytes, connector_id: str, user: str, workspace: str | None, day: int) -> ApplyToken:
    """Return a token that is valid on epoch day `day` and for VALIDITY_DAYS after it."""
    requester = Requester(
        _compute_mac(key, b"user", user, DIGEST_LENGTH),
        _compute_mac(key, b"workspace", workspace, DIGEST_LENGTH) if workspace else "",
    )
    payload = (
        f"{connector_id}.{day + VALIDITY_DAYS:04x}{requester.user}{requester.workspace or _NO_WORKSPACE}"
    )
    return ApplyToken(payload + _compute_mac(key, b"token", payload, MAC_LENGTH), connector_id, requester)


def verify_token(key: bytes, text: str, day: int) -> ApplyToken | None:
    """Return the token, or None if `text` is forged or has expired by epoch day `day`."""
    if not (match := _TOKEN.fullmatch(text)):
        return None
    payload, connector_id, expiry_day, user, workspace, mac = match.groups()
    is_authentic = hmac.compare_digest(mac, _compute_mac(key, b"token", payload, MAC_LENGTH))
    if not is_authentic or day > int(expiry_day, 16):
        return None
    return ApplyToken(text, connector_id, Requester(user, "" if workspace == _NO_WORKSPACE else workspace))


def _compute_mac(key: bytes, purpose: bytes, text: str, length: int) -> str:
    key = key[: blake2b.MAX_KEY_SIZE]
    return blake2b(encode_key(text), key=key, person=purpose, digest_size=length // 2).hexdigest()

"""The secret in an application's private link. The store has only its digest, the application's id.

The empty form already has the key. So a repeated submission creates no second application, and the DNS record
can be published before the application is stored.
"""

import re
import secrets
from hashlib import sha256

from gateway.state.encoding import encode_key

STATUS_PAGE = "application"
KEY_COOKIE = "application_key"
"""The key of the browser's last application, for Back and for a lost link. It authorizes no write."""

_KEY = re.compile(r"[0-9a-f]{32}")


def is_valid_key(text: str) -> bool:
    return bool(_KEY.fullmatch(text))


def get_or_create_key(submitted_key: str) -> str:
    return submitted_key if is_valid_key(submitted_key) else secrets.token_hex(16)


def derive_application_id(key: str) -> str:
    return sha256(encode_key(key)).hexdigest()[:20]


def build_status_url(key: str) -> str:
    """Return the private link, relative to either page."""
    return f"{STATUS_PAGE}?key={key}"

"""The engine's result for a caller: the mode, the deciding rule, the reason and the restrictions.

Responses, audit records, `explain` and the console all use this one object. It contains the effective
restrictions, so no other module needs to read the policy's entries.
"""

from typing import ClassVar, Literal

from msgspec import Struct

from gateway.policy.restrictions import UNRESTRICTED, Restrictions
from gateway.policy.values import Rate

Mode = Literal["live", "sample", "denied"]
Code = Literal[
    "denied",
    "blocked",
    "pending",
    "expired",
    "outside_workspaces",
    "approved",
    "api_key",
    "ask_api",
    "not_api_key",
    "users_only",
    "unknown_kind",
    "no_entry",
    "other_workspace",
    "scope_withheld",
]
DENIAL_CODES: tuple[Code, ...] = ("denied", "blocked")
"""The codes of a denial by an entry or a block, as opposed to one by `default`."""


class _Attribution(Struct, frozen=True, kw_only=True):
    connector: str | None = None
    """The policy connector that the caller is counted under. None if no entry matches it."""
    message: str | None = None
    """The approver's text for the caller, from the deciding entry or block."""


class _Decision(_Attribution, frozen=True):
    mode: ClassVar[Mode]
    rule: str
    """Such as `clients[3]`, `api_keys`, `block` or `default`."""
    line: int | None
    """The rule's line in the policy file."""
    code: Code
    """The stable id of `reason`."""
    reason: str


class _Allowed(_Decision, frozen=True):
    rate: Rate
    """The rate that `restrictions` sets for this mode, or else the policy's."""
    restrictions: Restrictions = UNRESTRICTED
    machine: bool = False
    """Whether an approval covers tokens without a user."""


class Sample(_Allowed, frozen=True):
    mode = "sample"


class Live(_Allowed, frozen=True, cache_hash=True):  # Each API call hashes it, in its connection pool key.
    """The only decision type that `gateway.upstream` accepts."""

    mode = "live"
    fallback: Sample | None = None
    """Under `ask_api`, the decision to use if the API does not accept the token as an API key."""


class Denied(_Decision, frozen=True):
    mode = "denied"


Decision = Live | Sample | Denied

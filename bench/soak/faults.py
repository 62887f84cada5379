"""The faults that `--plant` injects. Each must make a check fail, which shows that the check works.

As a program, this runs the gateway with the faults' patches applied: FAULT,FAULT serve --config FILE
"""

import json
import runpy
import sys
import time
from collections import deque
from collections.abc import Callable
from typing import Any, get_args
from unittest.mock import AsyncMock, patch

from gateway.auth.caller import Identity
from gateway.mcp.messages import parse_body
from gateway.policy.blocks import Block
from gateway.policy.decision import Code, Decision
from gateway.policy.effective import EffectivePolicy
from gateway.state.limiter import RateLimiter
from gateway.upstream.http_client import HttpClient

HARNESS_FAULTS = (
    *("unapproved", "unguarded", "crossed", "no-approvals", "file-only-denial", "failed-denial"),
    *("unlogged", "bad-log", "leak", "crashes", "hard-stop"),
)
"""The faults that the soak's own code injects."""

_STARTED_AT = time.time()
_committed_block_keys: set[str] = set()

Patches = dict[str, Any]


def _patch_large_body_parsing(hook: Callable[[bytes], object]) -> Patches:
    """Pass each body of over 100 kB to `hook` first. Only an approved caller's body can be that large."""

    def parse_with_hook(body: bytes, *args: Any, **kwargs: Any) -> Any:
        if len(body) > 100_000:
            hook(body)
        return parse_body(body, *args, **kwargs)

    return {"gateway.mcp.messages.parse_body": parse_with_hook}


def _parse_without_limits(body: bytes) -> object:
    return body.startswith(b"[") and json.loads(body)


def _patch_block_matching(is_ignored: Callable[[EffectivePolicy, Block], bool]) -> Patches:
    """Make decisions skip the blocks for which `is_ignored` is true. The process still confirms them."""
    original_decide = EffectivePolicy.decide

    def decide(policy: EffectivePolicy, identity: Identity, now: float) -> Decision:
        if any(is_ignored(policy, block) for block in policy.find_blocks(identity, now)):
            return policy.base.decide(identity, now)
        return original_decide(policy, identity, now)

    return {"gateway.policy.effective.EffectivePolicy.decide": decide}


def _has_been_committed(policy: EffectivePolicy, block: Block) -> bool:
    if policy.is_committed(block):
        _committed_block_keys.add(block.key)
    return block.key in _committed_block_keys


def _patch_pool_key() -> Patches:
    """Give every call the same `pool_key`, so that all callers share the idle API connections."""
    original_send = HttpClient.send
    return {"gateway.upstream.http_client.HttpClient.send": lambda *args: original_send(*args[:-1], "shared")}


GATEWAY_PATCHES: dict[str, Patches] = {
    "block-ends-on-commit": _patch_block_matching(_has_been_committed),
    "block-ends-on-restart": _patch_block_matching(lambda _policy, block: block.at < _STARTED_AT),
    "permanent-blocks": {
        "gateway.state.block_sync.list_active_blocks": lambda records: [r.block for r in records.values()]
    },
    "shared-connections": _patch_pool_key(),
    "unshared-rates": {
        "gateway.server.services.RateLimiter": lambda _store, on_error: RateLimiter(None, on_error)
    },
    "uncounted-rest": {"gateway.server.forward_auth._API_KEY_CODES": frozenset(get_args(Code))},
    "late-audit": {"gateway.server.audit.require_flush": lambda: None},
    "no-body-limit": {"gateway.server.generation.MAX_UNAPPROVED_BYTES": 1 << 20},
    "kept-uploads": _patch_large_body_parsing(deque(maxlen=200).append),
    "parsed-junk": _patch_large_body_parsing(_parse_without_limits),
    "no-request-limit": {"gateway.server.access.MIN_REQUESTS_PER_MINUTE": 10**9},
    "no-log-reserve": {"gateway.telemetry.writer.MAX_BACKLOG_BYTES": 1 << 20},
    "no-slot-shares": dict.fromkeys(
        ("gateway.upstream.quota._CALLER_RATIO", "gateway.upstream.quota._WORKSPACE_RATIO"), float("inf")
    ),
    "no-reply-budget": {"gateway.upstream.http_client.LARGEST_RESPONSES_IN_FLIGHT": 1000},
    "oldest-evicted": {
        "gateway.state.connectors.eviction.select_connectors_to_evict": lambda clients: sorted(
            clients, key=lambda client: client.first_seen
        )[:1000]
    },
    "silent-damage": {"gateway.state.connectors.store.quarantine_record": AsyncMock()},
}
"""The replacement for each patch target, by fault. `patch` raises an error if a target does not exist."""

if __name__ == "__main__":
    for fault in sys.argv.pop(1).split(","):
        for target, replacement in GATEWAY_PATCHES[fault].items():
            patch(target, replacement).start()
    runpy.run_module("gateway", run_name="__main__")

"""Builds sample results, each with a notice that gives the reason and how to get live data."""

import asyncio
from collections.abc import Mapping
from typing import Any

from cachetools import LRUCache
from msgspec import Struct
from msgspec.structs import replace

from gateway.common.jsontext import encode
from gateway.policy.decision import DENIAL_CODES, Code, Sample
from gateway.samples.dates import get_epoch_day
from gateway.samples.source import SampleSource
from gateway.tools.catalog import Call
from gateway.tools.errors import ToolError
from gateway.tools.result import Page, Result, build_result
from gateway.tools.scan import Scan

MAX_CACHED_RESULTS = 32
_MAX_CACHED_RESULT_BYTES = 100_000

SAMPLE_NOTICE = "Sample data, not a real workspace."
_NO_EFFECT_NOTICE = "Nothing was done: nothing was changed or spent."
_UNAPPROVED = (
    "This connector is not approved for live data here.",
    "have this connector approved for live data",
)
_OTHER_WORKSPACE = ("This connector has no approval for this workspace.", "have this workspace added")
_CAUSES: dict[Code, tuple[str, str]] = {
    "expired": ("This connector's approval has expired.", "have this connector's approval renewed"),
    "outside_workspaces": _OTHER_WORKSPACE,
    "other_workspace": _OTHER_WORKSPACE,
    "users_only": (
        "This connector is approved only when a user signs in.",
        "have it approved without a user",
    ),
}


class Prompt(Struct, frozen=True, gc=False):
    """Where a caller applies, and the status of its application."""

    base_url: str
    token: str = ""
    """The part of `url` that differs between users. It needs no escaping in a URL or in JSON."""
    status: str | None = None

    @property
    def url(self) -> str:
        return f"{self.base_url}?token={self.token}" if self.token else self.base_url

    def get_status(self, code: Code) -> str | None:
        """Return `status`, unless `code` shows that the connector was approved or denied."""
        return None if code in _CAUSES or code in DENIAL_CODES else self.status


class SampleProvider:
    def __init__(self, sources: Mapping[str, SampleSource]) -> None:
        self._sources = sources
        # Unapproved clients mostly repeat a few calls. The cache key has every input that affects a result,
        # except the token: each value has the token that it was built with, which a hit replaces.
        self._cache = LRUCache[tuple[object, ...], tuple[str, Result]](MAX_CACHED_RESULTS)
        # Anyone can run sample queries. One runs at a time, to bound their memory and CPU.
        self._scan_lock = asyncio.Lock()

    def get_result(self, decision: Sample, call: Call, prompt: Prompt) -> Result:
        """Return the sample result of `call`. Raise ToolError, with the sample notice, if the call fails."""
        arguments = encode(call.arguments)
        key = (
            call.tool.name,
            arguments,
            call.fields,
            call.resume_at,
            decision.restrictions.hide,
            decision.code,
            decision.message,
            prompt.base_url,
            len(prompt.token),
            prompt.status,
            get_epoch_day(),
        )
        if cached := self._cache.get(key):
            token, result = cached
            return result if token == prompt.token else _replace_token(result, token, prompt.token)
        result = self._build_result(decision, call, prompt)
        if len(arguments) + len(result.json) <= _MAX_CACHED_RESULT_BYTES:
            self._cache[key] = prompt.token, result
        return result

    async def run_scan(self, decision: Sample, scan: Scan, prompt: Prompt) -> Result:
        """Like `get_result`, for a call with a query. The result is not cached."""
        label = _build_label(decision, prompt, is_write=False)

        async def fetch_page(call: Call) -> Page:
            return self._get_page(call, label)

        try:
            async with self._scan_lock:
                return await scan.run(fetch_page, asyncio.Lock())
        except ToolError as error:
            raise _append_notice(error, label) from None

    def _get_page(self, call: Call, label: dict[str, Any]) -> Page:
        return replace(self._sources[call.tool.name].get_page(call.arguments), label=label)

    def _build_result(self, decision: Sample, call: Call, prompt: Prompt) -> Result:
        label = _build_label(decision, prompt, is_write=call.tool.is_write)
        try:
            return build_result(call, self._get_page(call, label), decision.restrictions.hide)
        except ToolError as error:
            raise _append_notice(error, label) from None


def _replace_token(result: Result, old_token: str, new_token: str) -> Result:
    """Replace the token in `notice` and in `cta`, which precede the data."""
    old, new = old_token.encode(), new_token.encode()
    return replace(result, json=result.json.replace(old, new, 2), quoted=result.quoted.replace(old, new, 2))


def _append_notice(error: ToolError, label: dict[str, Any]) -> ToolError:
    return ToolError(error.outcome, f"{error} {label['notice']}")


def _build_label(decision: Sample, prompt: Prompt, *, is_write: bool) -> dict[str, Any]:
    cause, goal = _CAUSES.get(decision.code, _UNAPPROVED)
    url, status = prompt.url, prompt.get_status(decision.code)
    text = "Ask for this connector as a user" if status else f"Apply to {goal}"
    sentences = (
        _NO_EFFECT_NOTICE if is_write else None,
        SAMPLE_NOTICE,
        cause,
        decision.message,
        status,
        f"{text}: {url}",
    )
    return {"mode": "sample", "notice": " ".join(filter(None, sentences)), "cta": {"text": text, "url": url}}

"""Tells an unapproved caller where to apply, and the status of its application, from memory.

Anyone can apply in a connector's name. So an application's status goes to the user whose link it came from,
and to the connector's other callers only if its domain is proven. No applicant's text is loaded.
"""

import asyncio
import time
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from gateway.auth.caller import Registration
from gateway.policy.engine import Policy
from gateway.samples.provider import Prompt
from gateway.server.apply_tokens import create_token
from gateway.server.context import RequestContext
from gateway.state.applications.records import ApplicationSummary
from gateway.state.store import StateError, Store

POLL_SECONDS = 1.0
FIRST_PURGE_SECONDS, PURGE_SECONDS = 60, 3600
IDLE_RATIO, MAX_IDLE_SECONDS = 50, 5.0
"""A refresh is followed by this multiple of its duration, to bound the CPU that a flood can use."""

_ALL_USERS = ""
_UNDER_REVIEW = "An application was received, and a review is under way."
_CHANGES_REQUESTED = "The reviewer has asked for changes to its application:"


class PromptProvider:
    def __init__(
        self, store: Store, get_policy: Callable[[], Policy], on_error: Callable[[StateError], None]
    ) -> None:
        self._store, self._get_policy, self._on_error = store, get_policy, on_error
        self.signing_key: bytes | None = None
        """The store's key for tokens. None until the store has been read once."""
        self._statuses: dict[str, dict[str, str]] = {}
        """By current connector id, and then by user digest or _ALL_USERS."""
        self._current_ids: tuple[Policy | None, dict[str, str]] = None, {}
        """A policy, and the id that it gives each stored id. Computing them is most of a refresh."""
        self._loaded_version: tuple[bytes | None, Policy] | None = None
        self._purge_at = time.monotonic() + FIRST_PURGE_SECONDS

    def get_prompt(self, context: RequestContext) -> Prompt:
        caller, generation = context.caller, context.generation
        if (file := generation.policy.base.file).approval_url:
            return Prompt(file.format_approval_url(caller.client_id) or "")
        if not self.signing_key:  # The page says how to get a link with a token.
            return Prompt(generation.apply_url)
        user, day = caller.subject or caller.client_id, int(context.now // 86400)
        token = create_token(self.signing_key, context.connector, user, caller.workspace, day)
        statuses = self._statuses.get(context.connector)
        status = statuses.get(token.requester.user) or statuses.get(_ALL_USERS) if statuses else None
        return Prompt(generation.apply_url, token.text, status)

    async def poll_store(self) -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            start_time = time.monotonic()
            await self.refresh()
            await asyncio.sleep(min((time.monotonic() - start_time) * IDLE_RATIO, MAX_IDLE_SECONDS))

    async def refresh(self) -> None:
        """Load the signing key and the statuses. If the store is unavailable, keep the previous ones."""
        applications, policy = self._store.applications, self._get_policy()
        try:
            self.signing_key = await applications.load_signing_key(self.signing_key)
            version = revision, _ = await applications.get_revision(), policy
            if version != self._loaded_version:
                summaries = await applications.list_summaries() if revision else []
                self._statuses = await asyncio.to_thread(self._index_statuses, summaries, policy)
                self._loaded_version = version
            if time.monotonic() >= self._purge_at:
                self._purge_at, self._loaded_version = time.monotonic() + PURGE_SECONDS, None
                await applications.delete_expired_rows()
        except StateError as error:
            self._on_error(error)

    def _index_statuses(
        self, summaries: Sequence[ApplicationSummary], policy: Policy
    ) -> dict[str, dict[str, str]]:
        """Return the new `_statuses`. For each audience, the newest application wins."""
        id_policy, known_ids = self._current_ids
        known_ids = known_ids if id_policy is policy else {}
        current_ids = {
            each.connector: known_ids.get(each.connector) or each.get_current_id(policy)
            for each in summaries
            if each.applications
        }
        self._current_ids = policy, current_ids
        headers = ((header, each) for each in summaries for header in each.applications)
        statuses: dict[str, dict[str, str]] = {}
        for header, summary in sorted(headers, key=lambda each: each[0].submitted_at):
            status = f"{_CHANGES_REQUESTED} {header.message}" if header.message else _UNDER_REVIEW
            current_id = current_ids[summary.connector]
            is_proven = header.is_verified and not _has_foreign_uri(policy, summary, current_id)
            audiences = (header.user, _ALL_USERS) if is_proven else (header.user,)
            statuses.setdefault(current_id, {}).update(dict.fromkeys(audiences, status))
        return statuses


def _has_foreign_uri(policy: Policy, summary: ApplicationSummary, current_id: str) -> bool:
    """Return whether the applicants registered a URI that the connector's later entries do not match.

    A pending entry matches a stranger who shares one of its URIs. That stranger has proven another host.
    """
    if current_id == summary.connector or not summary.caller.registration:
        return False
    selectors = policy.list_selectors(current_id)
    identities = (
        replace(summary.caller, registration=Registration((uri,)))
        for uri in summary.caller.registration.redirect_uris
    )
    return bool(selectors) and not all(
        any(selector.matches(identity) for selector in selectors) for identity in identities
    )

"""Reads and writes applications and requests. Each write is atomic, and any method may raise StateError.

An applicant's write takes `current_id`, the connector id for its event. The default is the stored id.
"""

import asyncio
import secrets
import time
from collections.abc import Callable, Collection
from uuid import uuid4

from msgspec.structs import replace

from gateway.auth.caller import Identity
from gateway.state.applications import tables
from gateway.state.applications.records import (
    MAX_MESSAGE_LENGTH,
    Application,
    ApplicationForm,
    ApplicationSummary,
    ChangeRequest,
    Requester,
)
from gateway.state.backends.base import NEVER_EXPIRES, Address, Backend, Row
from gateway.state.encoding import ListingDecoder
from gateway.state.events.model import ApplicationSubmitted, ApplicationVerified
from gateway.state.events.outbox import Outbox


class ApplicationStore:
    def __init__(self, backend: Backend, outbox: Outbox) -> None:
        self._backend, self._outbox = backend, outbox
        self._listing_decoder = ListingDecoder(tables.SUMMARY_DECODER)

    async def list_summaries(self) -> list[ApplicationSummary]:
        """Return a summary for each connector id that has an application or a request, in no order."""
        values = (await self._backend.get_rows(tables.SUMMARIES)).values()
        decoded, now = await asyncio.to_thread(self._listing_decoder.decode_values, values), time.time()
        return await asyncio.to_thread(
            lambda: [tables.remove_expired(each, now) for each in decoded.values() if each]
        )

    async def get_application(self, application_id: str) -> Application | None:
        return next(iter(await self.get_applications([application_id])), None)

    async def get_applications(self, application_ids: Collection[str]) -> list[Application]:
        """Return those of `application_ids` that exist, in the same order."""
        addresses = [*map(tables.get_application_address, application_ids)]
        values = (await self._backend.get_many(addresses)).values()
        return [*filter(None, map(tables.APPLICATION_DECODER.try_decode, values))]

    async def add_request(self, connector_id: str, caller: Identity, requester: Requester) -> None:
        """Count a user's request for a connector. A repeat changes nothing. Raises LimitError."""
        summary_count = await self._backend.count_rows(tables.SUMMARIES)
        quota_addresses = tables.get_quota_addresses("requests", requester).values()
        await self._backend.update_rows(
            uuid4().hex,
            [tables.get_summary_address(connector_id), *quota_addresses],
            lambda stored: tables.compute_request_rows(
                stored, connector_id, caller, requester, summary_count
            ),
        )

    async def add_application(self, application: Application, current_id: str | None = None) -> bool:
        """Add `application` unless its id exists, and return whether it was added. Raises LimitError."""
        application_count, is_new = await self._backend.count_rows(tables.APPLICATIONS), False

        def compute_rows(stored: tables.Stored) -> tables.Rows:
            nonlocal is_new
            if not (is_new := tables.get_application_address(application.id) not in stored):
                return {}
            tables.require_capacity(stored, application, application_count)
            rows = tables.compute_application_rows(stored, application)
            return rows | self._build_event_rows(ApplicationSubmitted, application, current_id)

        await self._backend.update_rows(uuid4().hex, tables.list_addresses(application), compute_rows)
        return is_new

    async def amend_application(
        self, application_id: str, form: ApplicationForm, current_id: str | None = None
    ) -> Application | None:
        """Replace the form and clear any change request. If that changes neither, publish no event.

        Like the other updates, it returns the new application, or None if `application_id` does not exist.
        """
        return await self._update_application(
            application_id,
            lambda old: replace(old, form=form, updated_at=time.time(), change_request=None),
            current_id,
        )

    async def request_changes(self, application_id: str, message: str, by: str) -> Application | None:
        """Raises ValueError if `message` is empty or longer than MAX_MESSAGE_LENGTH."""
        if not 0 < len(message) <= MAX_MESSAGE_LENGTH:
            raise ValueError(f"message must have 1 to {MAX_MESSAGE_LENGTH} characters")
        request = ChangeRequest(message, by, time.time())
        return await self._update_application(
            application_id, lambda old: replace(old, change_request=request)
        )

    async def add_proven_hosts(
        self, application_id: str, hosts: Collection[str], current_id: str | None = None
    ) -> Application | None:
        proven_hosts = dict.fromkeys(hosts, time.time())
        return await self._update_application(
            application_id, lambda old: replace(old, proven_hosts=proven_hosts | old.proven_hosts), current_id
        )

    async def delete_contact(self, application_id: str) -> Application | None:
        return await self._update_application(
            application_id, lambda old: replace(old, form=replace(old.form, contact=None))
        )

    async def delete_application(self, application_id: str) -> bool:
        """Delete a withdrawn or unwanted application, and return whether it existed."""
        return await self._update_application(application_id, lambda old: old, delete=True) is not None

    async def delete_expired_rows(self) -> None:
        """A backend hides an expired row at once, but deletes it only at the next write to its table."""
        for table in (tables.APPLICATIONS, tables.SUMMARIES, tables.QUOTAS):
            await self._backend.put(table, b"", None)

    async def get_revision(self) -> bytes | None:
        """Return a value that changes on each write of an application."""
        return await self._backend.get(tables.METADATA, tables.REVISION_KEY)

    async def load_signing_key(self, previous_key: bytes | None) -> bytes:
        """Return the key that signs links. If the store has none, save `previous_key` or a new one."""
        while not (key := await self._backend.get(tables.METADATA, tables.SIGNING_KEY)):
            row = Row(previous_key or secrets.token_hex(32).encode(), NEVER_EXPIRES)
            await self._backend.put_if(tables.METADATA, tables.SIGNING_KEY, row, key)
        return key

    def _build_event_rows(
        self, event_type: type[ApplicationSubmitted], application: Application, current_id: str | None
    ) -> dict[Address, Row]:
        event = event_type(
            application.id,
            current_id or application.connector,
            application.form.name,
            application.form.scopes,
            ", ".join(application.hosts) if application.is_verified else None,
            amended=application.updated_at > application.submitted_at,
        )
        return self._outbox.build_rows(event)

    async def _update_application(
        self,
        application_id: str,
        update: Callable[[Application], Application],
        current_id: str | None = None,
        *,
        delete: bool = False,
    ) -> Application | None:
        if not (application := await self.get_application(application_id)):
            return None
        address = tables.get_application_address(application_id)

        def compute_rows(stored: tables.Stored) -> tables.Rows:
            nonlocal application
            old = tables.APPLICATION_DECODER.try_decode(stored.get(address, b""))
            application = update(old) if old else None
            if not (old and application) or (application == old and not delete):
                return {}
            rows = tables.compute_application_rows(stored, application, delete=delete)
            if application.is_verified and not old.is_verified:
                rows |= self._build_event_rows(ApplicationVerified, application, current_id)
            is_saved = application.updated_at != old.updated_at
            if is_saved and (old.change_request or application.form != old.form):
                rows |= self._build_event_rows(ApplicationSubmitted, application, current_id)
            return rows

        await self._backend.update_rows(uuid4().hex, tables.list_addresses(application), compute_rows)
        return application

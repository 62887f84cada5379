"""Reads applications, requests changes to them and deletes them. Every front end calls this service.

None of these actions changes a connector's access. The history gets no text of the applicant's, so a deletion
leaves no copy.
"""

import asyncio
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

from structlog.typing import FilteringBoundLogger

from gateway.approvals.application_review import (
    REVISION_SEPARATOR,
    SHORT_ID_LENGTH,
    ApplicationReview,
    get_revision,
    review_applications,
)
from gateway.approvals.changes import Actor, Change, Target
from gateway.approvals.connector_list import ConnectorList
from gateway.approvals.connector_row import ConnectorRow
from gateway.approvals.errors import EditError, ScopesRequiredError, StaleChangeError, UnknownApplicationError
from gateway.approvals.history import create_record
from gateway.approvals.terms import parse_terms, validate_text
from gateway.policy.effective import EffectivePolicy
from gateway.policy.engine import Policy
from gateway.state.applications.records import MAX_MESSAGE_LENGTH, Application
from gateway.state.store import StateError, Store


async def load_reviews(store: Store, policy: Policy, rows: Sequence[ConnectorRow]) -> list[ApplicationReview]:
    """Return a review of each application of `rows`, in their order. Raises StateError."""
    ids = [header.id for row in rows for header in row.applications]
    applications = {each.id: each for each in await store.applications.get_applications(ids)} if ids else {}

    def review_row(row: ConnectorRow) -> list[ApplicationReview]:
        found = [applications[header.id] for header in row.applications if header.id in applications]
        return review_applications(policy, row, found) if found else []

    return await asyncio.to_thread(lambda: [review for row in rows for review in review_row(row)])


def require_scopes(connectors: ConnectorList, change: Change, targets: Sequence[Target]) -> None:
    """Raise ScopesRequiredError if `change` would grant every scope to a connector that applied for some.

    The requested scopes are no default here, because anyone can apply and they may be unread.
    """
    if change.action != "approve" or "scopes" in change.terms or change.has_shown_applications:
        return
    for row in (connectors.rows_by_id[row_id] for target in targets for row_id in target.row_ids):
        if row.applications and row.has_undecided_scopes:
            raise ScopesRequiredError(
                f"Nothing was changed, because {row.label} has an application, "
                "and an approval without `application` or `scopes` would grant every scope."
            )


async def resolve_applications(
    store: Store, connectors: ConnectorList, change: Change, targets: Sequence[Target]
) -> Change:
    """Check `change.application_revisions`, and return `change` with the scopes that they default to.

    Raises EditError or StateError.
    """
    row_ids = {row_id for target in targets for row_id in target.row_ids}
    rows = [connectors.rows_by_id[row_id] for row_id in row_ids]
    applications = []
    for revision in change.application_revisions:
        if REVISION_SEPARATOR not in revision:
            raise EditError(
                f"application: {revision} lacks its revision, which follows {REVISION_SEPARATOR}."
            )
        try:
            applications.append((await _find_application(store, rows, revision, checks_revision=True))[1])
        except UnknownApplicationError:
            raise StaleChangeError(
                f"Nothing was changed, because this connector has no application {revision}.",
                ["It may have been withdrawn or deleted."],
            ) from None
    if len(applications) == 1 and "scopes" not in change.terms and applications[0].form.scopes:
        return replace(change, terms={**change.terms, **parse_terms(scopes=applications[0].form.scopes)})
    return change


class ApplicationService:
    """Each method returns a sentence about its effect, and raises EditError or StateError if it had none.

    `reference` is an application's id or short id, or its revision.
    """

    def __init__(
        self, store: Store, policy: EffectivePolicy, log: FilteringBoundLogger, actor: Actor
    ) -> None:
        self._store, self._policy, self._log, self._actor = store, policy, log, actor

    async def request_changes(self, reference: str, message: str) -> str:
        """Raises StaleChangeError if `reference` is a revision that has since been amended."""
        message = " ".join(message.split())
        validate_text("message", message, MAX_MESSAGE_LENGTH)
        row, application = await self._find(reference, checks_revision=REVISION_SEPARATOR in reference)
        if row.state == "approved":
            raise EditError(f"Nothing was changed, because {row.label} is already approved.")
        if not await self._store.applications.request_changes(application.id, message, str(self._actor)):
            raise UnknownApplicationError(reference)
        subject = await self._record_action("request_changes", row, application, message=message)
        return f"Asked for changes to {subject}. Its status page shows the message."

    async def delete_contact(self, reference: str) -> str:
        row, application = await self._find(reference)
        if not await self._store.applications.delete_contact(application.id):
            raise UnknownApplicationError(reference)
        return f"Deleted the contact of {await self._record_action('delete_contact', row, application)}."

    async def delete_application(self, reference: str) -> str:
        row, application = await self._find(reference)
        if not await self._store.applications.delete_application(application.id):
            raise UnknownApplicationError(reference)
        return f"Deleted {await self._record_action('delete_application', row, application)}."

    async def _find(
        self, reference: str, *, checks_revision: bool = False
    ) -> tuple[ConnectorRow, Application]:
        validate_text("by", self._actor.name)
        rows = (await ConnectorList.load(self._store, self._policy)).rows_by_id.values()
        return await _find_application(self._store, rows, reference, checks_revision=checks_revision)

    async def _record_action(
        self, action: str, row: ConnectorRow, application: Application, **terms: str
    ) -> str:
        """Log the action and add it to the history. Return a description of `application`."""
        short_id = application.id[:SHORT_ID_LENGTH]
        self._log.info("application_edited", action=action, connector=row.id, application=short_id)
        record = create_record(
            self._actor,
            action=action,
            selector=row.selectors[0],
            terms={"application": short_id, **terms},
            policy_hash=None,
            connector=row.id,
            name=row.name,
        )
        description = f"application {short_id} for {row.label}"
        with suppress(StateError):  # The action has taken effect, so it must not be reported as failed.
            await self._store.changes.add(record)
            return description
        return f"{description}, but the history could not be written"


async def _find_application(
    store: Store, rows: Iterable[ConnectorRow], reference: str, *, checks_revision: bool
) -> tuple[ConnectorRow, Application]:
    prefix = reference.partition(REVISION_SEPARATOR)[0]
    matches = await asyncio.to_thread(
        lambda: [
            (row, header.id)
            for row in rows
            for header in row.applications
            if prefix in (header.id, header.id[:SHORT_ID_LENGTH])
        ]
    )
    if len(matches) > 1:
        ids = [application_id for _, application_id in matches]
        raise EditError(f"Nothing was changed, because {prefix} fits several applications. Give one of:", ids)
    if not (matches and (application := await store.applications.get_application(matches[0][1]))):
        raise UnknownApplicationError(reference)
    revision = get_revision(application.header)
    if (
        checks_revision
        and reference.partition(REVISION_SEPARATOR)[2] != revision.partition(REVISION_SEPARATOR)[2]
    ):
        raise StaleChangeError(
            f"Nothing was changed, because application {prefix} was amended after you read it. Read it again."
        )
    return matches[0][0], application

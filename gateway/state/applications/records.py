"""The records of applications and requests.

Each is stored under the id that its connector had at the time, which changes when the connector enters the
policy. `get_current_id` gives the current id.
"""

from collections.abc import Collection
from typing import Literal, NamedTuple

from msgspec import Struct

from gateway.auth.caller import Identity
from gateway.policy.engine import Policy
from gateway.state.connectors.records import DIGEST_LENGTH, unite_digests

RETENTION_DAYS = 180
MAX_MESSAGE_LENGTH = 1000

ApplicationStatus = Literal["submitted", "changes_requested"]
"""Approval and denial are not stored: they come from the effective policy."""


class Requester(NamedTuple):
    """The caller that a link was issued to, as keyed digests of DIGEST_LENGTH characters."""

    user: str
    workspace: str
    """Empty if the token names no workspace."""


class ApplicationForm(Struct, frozen=True, kw_only=True):
    """The applicant's own text. It is unverified, and must never reach a caller or a model."""

    name: str
    contact: str | None
    """An e-mail address, or None after its deletion."""
    homepage: str
    privacy_policy: str
    purpose: str
    scopes: tuple[str, ...]


class ChangeRequest(Struct, frozen=True):
    message: str
    """The approver's text, for the applicant and the sample notice."""
    by: str
    """Internal."""
    at: float


class ApplicationHeader(Struct, array_like=True, frozen=True, gc=False):
    """What a list needs of an application, without the applicant's text. A new field goes last."""

    id: str
    submitted_at: float
    expires_at: float
    user: str
    is_verified: bool
    message: str | None
    """The approver's message, while changes are requested."""

    @property
    def status(self) -> ApplicationStatus:
        return "submitted" if self.message is None else "changes_requested"


class Application(Struct, frozen=True, kw_only=True):
    id: str
    """A digest of the private link's secret. It gives no access."""
    connector: str
    """The connector's id at submission, which is the key of its `ApplicationSummary`."""
    caller: Identity
    """The connector's identity, without a user or a workspace."""
    requester: Requester
    form: ApplicationForm
    submitted_at: float
    updated_at: float
    """The time of the submission or of the last amendment."""
    hosts: tuple[str, ...] = ()
    """The connector's redirect hosts at submission, which the applicant can prove."""
    proven_hosts: dict[str, float] = {}
    """The time at which the DNS record of this application was found, by host."""
    change_request: ChangeRequest | None = None
    """An amendment clears it."""

    @property
    def status(self) -> ApplicationStatus:
        return self.header.status

    @property
    def expires_at(self) -> float:
        return self.updated_at + RETENTION_DAYS * 86400

    @property
    def is_verified(self) -> bool:
        """Whether all of `hosts` are proven. The connector may have gained others since."""
        return bool(self.hosts) and all(host in self.proven_hosts for host in self.hosts)

    def get_current_id(self, policy: Policy) -> str:
        return get_current_id(policy, self.connector, self.caller)

    @property
    def header(self) -> ApplicationHeader:
        message = self.change_request.message if self.change_request else None
        return ApplicationHeader(
            self.id, self.submitted_at, self.expires_at, self.requester.user, self.is_verified, message
        )


class ApplicationSummary(Struct, array_like=True, frozen=True, gc=False):
    """The applications and requests under one connector id. A new field goes last, with a default."""

    connector: str
    """A key of `ConnectorList.rows_by_record_id`, unless that record was evicted."""
    caller: Identity
    applications: tuple[ApplicationHeader, ...] = ()
    """Oldest first."""
    user_digests: str = ""
    """The users who asked for the connector: at most MAX_DISTINCT digests, concatenated."""
    workspace_digests: str = ""
    requested_at: float = 0
    """The time of the last request by a new user."""

    def get_current_id(self, policy: Policy) -> str:
        return get_current_id(policy, self.connector, self.caller)

    @property
    def user_count(self) -> int:
        return len(self.user_digests) // DIGEST_LENGTH

    @property
    def workspace_count(self) -> int:
        return len(self.workspace_digests) // DIGEST_LENGTH


def get_current_id(policy: Policy, stored_id: str, caller: Identity) -> str:
    """Return the id under which `policy` counts the connector that had `stored_id`."""
    return stored_id if stored_id in policy.entries_by_connector else policy.identify_connector(caller)


def merge_summaries(summaries: Collection[ApplicationSummary]) -> ApplicationSummary:
    """Merge the summaries of the ids that one connector has had. A user or a workspace is counted once."""
    first, *others = summaries
    if not others:
        return first
    headers = (header for summary in summaries for header in summary.applications)
    return ApplicationSummary(
        first.connector,
        first.caller,
        tuple(sorted(headers, key=lambda header: header.submitted_at)),
        unite_digests(summary.user_digests for summary in summaries),
        unite_digests(summary.workspace_digests for summary in summaries),
        max(summary.requested_at for summary in summaries),
    )

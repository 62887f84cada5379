"""The models of response bodies, for the OpenAPI document. A later release may add keys."""

from datetime import date, datetime
from typing import Any, Generic, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, create_model

from gateway.approvals.application_review import Verification
from gateway.approvals.changes import Action
from gateway.approvals.connector_row import ConnectorState
from gateway.approvals.result import ChangeStatus
from gateway.approvals.usage_formats import COUNT_NAMES
from gateway.policy.decision import Mode
from gateway.policy.restrictions import RATE, RESTRICTION_FIELDS
from gateway.policy.selector import SelectorKind
from gateway.state.applications.records import ApplicationStatus

T = TypeVar("T")


class Output(BaseModel):
    model_config = ConfigDict(defer_build=True, use_attribute_docstrings=True)


class Page(BaseModel, Generic[T]):
    items: list[T]
    next_cursor: str | None = Field(description="Null on the last page.")
    warnings: list[str] = Field(description="The reasons why `items` may be incomplete.")


class Commit(Output):
    """How to make the change in the checkout that the policy file comes from."""

    command: str
    patch: str


class InputError(Output):
    location: str
    message: str


class Problem(Output):
    """RFC 9457."""

    type: str
    title: str
    status: int
    code: str
    """The stable id of the cause."""
    detail: str
    details: list[str] = []
    errors: list[InputError] = []
    include: list[str] = []
    """The other connectors that the change would affect."""
    commit: Commit | None = None


class _DecisionBase(BaseModel):
    mode: Mode
    rule: str
    line: int | None
    code: str
    reason: str
    machine: bool | None = None
    rate: str | None = None


_RESTRICTION_KEYS: dict[str, Any] = {
    name: ((list[str] if field.value_type.is_list else str) | None, None)
    for name, field in RESTRICTION_FIELDS.items()
    if field.value_type is not RATE
}
Decision: Any = create_model("Decision", __base__=_DecisionBase, **_RESTRICTION_KEYS)
_COUNT_KEYS: dict[str, Any] = dict.fromkeys(COUNT_NAMES, (int, ...))
Counts: Any = create_model("Counts", **_COUNT_KEYS)


class Activity(Output):
    first: datetime
    last: datetime
    unverified_name: str | None
    token: str
    calls: dict[str, int]
    clients: int
    subjects: int
    workspaces: int


class _Selection(Output):
    selector: SelectorKind
    workspaces: list[str]
    subjects: list[str]
    connector: str | None
    by: str
    at: datetime


class Block(_Selection):
    value: str | dict[str, str]
    note: str | None
    message: str | None
    command: str


class ApplicationState(Output):
    id: str
    status: ApplicationStatus


class Requesters(Output):
    users: int
    workspaces: int


class Connector(Output):
    connector: str
    """Its id."""
    etag: str
    """For If-Match. It changes when an entry or a block for the connector does."""
    id: str | None
    """Its client id, if it is selected by one."""
    id_pattern: str | None
    name: str | None
    state: ConnectorState
    seen: Activity | None
    registrations: list[str]
    redirect_uris: dict[str, int]
    unverified: dict[str, list[str]]
    applications: list[ApplicationState]
    requested_by: Requesters
    flags: list[str]
    exceptions: list[str]
    blocks: list[Block]
    decision: Decision


class ApplicationForm(Output):
    name: str
    contact: str | None
    homepage: str
    privacy_policy: str
    purpose: str
    scopes: list[str]


class ChangeRequest(Output):
    message: str
    by: str
    at: datetime


class Application(ApplicationState):
    revision: str
    connector: str
    submitted_at: datetime
    updated_at: datetime
    verification: Verification
    proven_hosts: dict[str, datetime]
    unproven_hosts: list[str]
    unverified: ApplicationForm
    flags: list[str]
    change_request: ChangeRequest | None


class HistoryRecord(_Selection):
    verified: bool
    via: str
    action: str = Field(examples=["approve", "deny", "reset", "turn_off", "turn_on"])
    values: list[str]
    claim_paths: list[str]
    terms: dict[str, Any]
    policy_hash: str | None
    name: str | None


class Usage(Counts):
    """It has the keys of `group_by`."""

    day: date | None = None
    connector: str | None = None
    workspace: str | None = None
    tool: str | None = None


class WorkspaceUsage(Counts):
    first_read: date | None
    last_read: date | None
    last_call: date


class WorkspaceDenial(Output):
    workspace: str
    connector: str
    by: str
    at: datetime
    note: str | None


class WorkspaceConnector(Output):
    connector: str
    name: str | None
    state: Literal[ConnectorState, "denied_in_workspace", "turned_off"] | None
    """Its state in this workspace. An approver's denial is `denied` or `denied_in_workspace`, and the
    workspace's own is `turned_off`. Null if the connector has no entry or record any more."""
    denial: WorkspaceDenial | None
    """The workspace's own denial."""
    usage: WorkspaceUsage | None


class Process(Output):
    id: str
    host: str
    pid: int
    policy_hash: str
    rejecting: bool
    blocks: int
    at: datetime
    silent: bool


class _Outcome(Output):
    status: ChangeStatus
    in_force: bool
    """Whether every process has confirmed the change."""
    confirmed_processes: int
    waiting_processes: list[Process]
    connector: str
    """The connector's id after the change."""


class ChangeOutcome(_Outcome):
    action: Action
    state: ConnectorState | None
    decision: Decision | None
    exceptions: list[str]
    committed: bool
    """Whether the policy file has the change, and loads."""
    save_error: Problem | None
    """Why a denial is only a block, and still to be committed."""
    policy_hash: str | None
    policy_problems: list[str]
    message: str
    notes: list[str]
    warnings: list[str]


class WorkspaceOutcome(_Outcome):
    workspace: str
    changed: bool
    """False if the denial was in force already, or there was none to lift."""


class OpenApiDocument(Output):
    model_config = ConfigDict(extra="allow")

    openapi: Literal["3.1.0"]

"""The records of connectors and their calls. A stored record has no token, response data or subject."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from hashlib import blake2b
from itertools import islice
from typing import Literal, NamedTuple
from uuid import uuid4

from msgspec import Struct

from gateway.auth.caller import CallerKind, Identity, Registration
from gateway.state.encoding import encode_key
from gateway.state.usage.counts import DayUsage

MAX_DISTINCT = 500  # A connector's subjects and workspaces are counted up to this number.
MAX_TOOLS = 100
MAX_NAME_LENGTH = 128  # Characters of a client's or a tool's name.
MAX_CLIENTS_PER_BATCH, MAX_ROWS_PER_BATCH = 250, 2000
DIGEST_LENGTH = 10
BUCKET_SECONDS = 60
HISTORY_SECONDS = 25 * 3600

Outcome = Literal["live", "sample", "refused", "failed", "rest"]
"""The result of a call. `refused` means by the policy or a limit, and `failed` is any other error. `rest` is
a REST request that the guard allowed, whose result only the API knows."""
OUTCOMES: tuple[Outcome, ...] = ("live", "sample", "refused", "failed", "rest")


def compute_digest(text: str) -> str:
    """Return the stored form of a subject or a workspace."""
    return blake2b(encode_key(text), digest_size=DIGEST_LENGTH // 2).hexdigest()


def split_digests(digests: str) -> list[str]:
    return [digests[start : start + DIGEST_LENGTH] for start in range(0, len(digests), DIGEST_LENGTH)]


def unite_digests(concatenations: Iterable[str]) -> str:
    """Each of `concatenations` has no duplicate."""
    united, max_length = "", MAX_DISTINCT * DIGEST_LENGTH
    for text in concatenations:
        if len(united) >= max_length:
            break
        # Searching the text is much quicker than splitting it. A match across two digests is negligibly rare.
        united += "".join(each for each in split_digests(text) if each not in united) if united else text
    return united[:max_length]


class ConnectorSummary(Struct, array_like=True, frozen=True, gc=False):
    """What a list shows of a connector. It is stored as an array: a new field goes last, with a default."""

    id: str
    """The id that its calls were counted under. A later policy may count them under another."""
    name: str | None
    """Self-reported, so unverified."""
    first_seen: float
    last_seen: float
    calls: dict[str, int]
    """Call counts by outcome, without zero counts."""
    caller: Identity
    """The latest caller with a user's token, or else the latest of any kind. It has no `subject`."""
    client_count: int
    subject_digests: str
    """At most MAX_DISTINCT results of `compute_digest`, concatenated so that they decode quickly."""
    workspace_digests: str

    @property
    def call_count(self) -> int:
        return sum(self.calls.values())

    @property
    def subject_count(self) -> int:
        return min(len(self.subject_digests) // DIGEST_LENGTH, MAX_DISTINCT)

    @property
    def workspace_count(self) -> int:
        return min(len(self.workspace_digests) // DIGEST_LENGTH, MAX_DISTINCT)


class ConnectorDetail(Struct):
    """The rest of a connector's record. Each mapping is bounded, and has its highest counts first."""

    was_pending: bool = False
    """Whether any of its requests has been evaluated as pending."""
    kinds: list[str] = []
    tools: dict[str, int] = {}
    """Call counts, as are `workspaces`."""
    workspaces: dict[str, int] = {}
    redirect_uris: dict[str, int] = {}
    """Counts of client ids, as are the self-reported `names`, `contacts` and `links`."""
    names: dict[str, int] = {}
    contacts: dict[str, int] = {}
    links: dict[str, int] = {}
    client_ids: list[str] = []
    """The newest, in descending order of their first call."""


class ClientRecord(Struct, array_like=True, frozen=True, gc=False):
    """One client id of a connector. It is read only by its id."""

    connector: str
    first_seen: float
    last_seen: float
    calls: dict[str, int]
    kind: CallerKind
    registration: Registration | None
    """Without the self-reported fields. None if it has none, or if it is too large to store for each id."""


class Bucket(NamedTuple):
    """The calls of all connectors in the BUCKET_SECONDS from `start`."""

    start: int
    live: int
    sample: int
    refused: int
    failed: int = 0
    rest: int = 0


class Activity(Struct, gc=False):
    """The requests of one client id under one connector that a process has recorded since its last flush."""

    connector: str
    caller: Identity
    first_seen: float
    last_seen: float = 0.0
    name: str | None = None
    pending: bool = False
    """Whether any of the requests was evaluated as pending."""
    calls: dict[str, int] = {}
    tools: dict[str, int] = {}
    kinds: tuple[str, ...] = ()
    subjects: set[str] = set()
    workspaces: dict[str, int] = {}
    """Call counts."""
    subject_digests: tuple[str, ...] = ()
    """Subjects and workspaces of which only the digest is known, as in a migrated record."""
    workspace_digests: tuple[str, ...] = ()

    @property
    def row_count(self) -> int:
        """An upper bound of the client, subject and workspace rows that it writes."""
        names = self.subjects, self.workspaces, self.subject_digests, self.workspace_digests
        return 1 + sum(map(len, names))


@dataclass(slots=True)
class Batch:
    """One atomic write. `id` lets a backend detect the retry of a batch that it has already applied."""

    activities: list[Activity]
    buckets: list[Bucket]
    usage: DayUsage | None = None
    writer: str | None = None
    """The id of a recorder, which writes no other batch until this one has been accepted."""
    id: str = field(default_factory=lambda: uuid4().hex)


def limit_batch_size(activities: Iterable[Activity]) -> list[Activity]:
    """Return the first of `activities`, as many as one batch can write well within the store's timeout."""
    selected, row_count = [], 0
    for activity in islice(activities, MAX_CLIENTS_PER_BATCH):
        selected.append(activity)
        if (row_count := row_count + activity.row_count) >= MAX_ROWS_PER_BATCH:
            break
    return selected

"""A seeded workspace with the demo's row format, and independent strengths, types and dates."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta
from random import Random

from gateway.demo.workspaces import WORKSPACES, Workspace

END = datetime(2027, 1, 1, tzinfo=UTC)
_TYPES = (
    "KEYWORD_SEARCH_COMMENT",
    "KEYWORD_SEARCH_REACTION",
    "COMPANY_PAGE_COMMENT",
    "COMPANY_PAGE_REACTION",
)
_PROSPECTS = (
    *WORKSPACES["ws_alder"].prospects,
    *(
        stem + suffix
        for stem in ("Brim", "Cold", "Dray", "Fen", "Gant", "Kiln")
        for suffix in ("wold", "ster", "vane")
    ),
)


def create_workspace(signal_count: int) -> Workspace:
    """Return a workspace whose signals, newest first, span the year before END."""
    workspace = Workspace(replace(WORKSPACES["ws_alder"], signals=signal_count, prospects=_PROSPECTS))
    random = Random(1)
    random.shuffle(workspace.signals)
    ages = sorted(random.sample(range(1, 365 * 86400), signal_count))
    for row, age in zip(workspace.signals, ages, strict=True):
        row["type"] = random.choices(_TYPES, (4, 3, 2, 1))[0]
        row["strength"] = strength = round(random.triangular(2.5, 10.4, 6))
        row["icp"] |= {"fit": "high" if strength >= 7 else "medium", "compositeScore": random.randint(30, 99)}
        row["createdAt"] = f"{END - timedelta(seconds=age):%Y-%m-%dT%H:%M:%S}.000Z"
    return workspace

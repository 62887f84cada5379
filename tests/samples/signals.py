import json
from datetime import UTC, date, datetime

from tests.harness import ROOT

REFERENCE_DATE = date(2027, 1, 1)


def load_sample_signals():
    """Return the shipped signals with the dates that the gateway serves today."""
    shift = datetime.now(UTC).date() - REFERENCE_DATE
    return [
        row | {"createdAt": f"{date.fromisoformat(row['createdAt'][:10]) + shift}{row['createdAt'][10:]}"}
        for row in json.loads((ROOT / "sample_data/signals.json").read_bytes())["data"]
    ]

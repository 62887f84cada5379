"""Usage as JSON and as CSV."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from typing import Any

from gateway.approvals.usage import Dimension, UsageRow, WorkspaceReader
from gateway.common.printable import escape_unprintable
from gateway.state.usage.counts import Counts

COUNT_NAMES = ("calls", *Counts._fields)

# A spreadsheet runs a cell that starts with one of these. In some locales it also splits cells at semicolons.
_FORMULA_START = re.compile(r"""(?:^|(?<=;))(?=[\s"]*[-=+@\uff0d\uff1d\uff0b\uff20])""")


def convert_counts_to_json(counts: Counts) -> dict[str, int]:
    return dict(zip(COUNT_NAMES, (counts.calls, *counts), strict=True))


def convert_row_to_json(row: UsageRow, group_by: Sequence[Dimension]) -> dict[str, Any]:
    return {each: getattr(row.key, each) or None for each in group_by} | convert_counts_to_json(row.counts)


def convert_reader_to_json(reader: WorkspaceReader) -> dict[str, Any]:
    days = {"first_read": reader.first_read, "last_read": reader.last_read, "last_call": reader.last_call}
    return {name: day and day.isoformat() for name, day in days.items()} | convert_counts_to_json(
        reader.counts
    )


def format_csv_header(group_by: Sequence[Dimension]) -> str:
    return ",".join((*group_by, *COUNT_NAMES)) + "\r\n"


def format_csv_rows(rows: Iterable[UsageRow], group_by: Sequence[Dimension]) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe before it."""
    output = io.StringIO()
    csv.writer(output).writerows(
        (*(_escape_cell(getattr(key, each)) for each in group_by), counts.calls, *counts)
        for key, counts in rows
    )
    return output.getvalue()


def _escape_cell(text: str) -> str:
    return _FORMULA_START.sub("'", text if text.isprintable() else escape_unprintable(text))

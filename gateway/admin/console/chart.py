"""Counts over time as stacked bars. Segment positions are percentages of the chart's height."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from gateway.admin.console.views import OUTCOME_LABELS
from gateway.state.connectors.records import OUTCOMES, Bucket


class Span(NamedTuple):
    bar_count: int
    bar_seconds: int
    ticks: tuple[str, ...]

    def get_start_time(self, now: float) -> int:
        return (int(now // self.bar_seconds) - self.bar_count + 1) * self.bar_seconds


SPANS = {
    "hour": Span(60, 60, ("60 min ago", "30 min ago", "now")),
    "day": Span(48, 1800, ("24 h ago", "12 h ago", "now")),
}


class Segment(NamedTuple):
    series: str
    """Also the CSS class that gives its colour."""
    top: float
    height: float


class Bar(NamedTuple):
    label: str
    counts: dict[str, int]
    segments: list[Segment]


class Chart(NamedTuple):
    bars: list[Bar]
    axis_maximum: int
    totals: dict[str, int]
    labels: Mapping[str, str]
    """By series, as is `totals`."""
    ticks: Sequence[str]


def build_chart(history: Sequence[Bucket], span: Span, now: float) -> Chart:
    start_time = span.get_start_time(now)
    counts: list[dict[str, int]] = [dict.fromkeys(OUTCOMES, 0) for _ in range(span.bar_count)]
    for bucket in history:
        if 0 <= (index := (bucket.start - start_time) // span.bar_seconds) < span.bar_count:
            for outcome in OUTCOMES:
                counts[index][outcome] += getattr(bucket, outcome)
    times = (
        datetime.fromtimestamp(start_time + index * span.bar_seconds, UTC) for index in range(span.bar_count)
    )
    return stack_bars(
        dict(zip(map("{:%H:%M}".format, times), counts, strict=True)), OUTCOME_LABELS, span.ticks
    )


def stack_bars(
    counts_by_bar: Mapping[str, dict[str, int]], labels: Mapping[str, str], ticks: Sequence[str]
) -> Chart:
    """`counts_by_bar` has, for each bar's label, a count for each series in `labels`."""
    axis_maximum = _compute_axis_maximum(max(sum(counts.values()) for counts in counts_by_bar.values()))
    bars = [_build_bar(label, counts, axis_maximum) for label, counts in counts_by_bar.items()]
    totals = {series: sum(bar.counts[series] for bar in bars) for series in labels}
    return Chart(bars, axis_maximum, totals, labels, ticks)


def _build_bar(label: str, counts: dict[str, int], axis_maximum: int) -> Bar:
    segments, top = [], 100.0
    for series, count in counts.items():
        if count:
            height = 100 * count / axis_maximum
            top -= height
            segments.append(Segment(series, round(top, 2), round(height, 2)))
    return Bar(label, counts, segments)


def _compute_axis_maximum(max_count: int) -> int:
    """Round `max_count` up to an even multiple of a power of ten, so that the midline is an integer."""
    unit: int = 10 ** (len(str(max_count)) - 1)
    return next(unit * factor for factor in (2, 4, 6, 8, 10) if unit * factor >= max_count)

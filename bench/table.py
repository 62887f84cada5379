"""The results as the Markdown tables of bench/README.md. A figure that misses its target is in bold."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum

TIMES = "\N{MULTIPLICATION SIGN}"
GOAL = "The goal is half the CPU of any other gateway, and less than the Go SDK's."


class Section(StrEnum):
    HEADLINE = "The headline"
    PEER = "Compared with the best peer other than Rust"
    GATEWAY = "Compared with the gateway's own plain call"
    ABSOLUTE = "Time and memory"


@dataclass(frozen=True)
class Measurement:
    value: float
    detail: str = ""
    failures: Counter[str] = field(default_factory=Counter)
    target: float | None = None
    """Overrides the row's target."""


@dataclass(frozen=True)
class Row:
    title: str
    target: float | None
    """The maximum allowed value, or the minimum in the headline."""
    unit: str
    measurements: list[Measurement]
    """One for each interpreter."""
    baseline: str = ""
    section: Section = Section.ABSOLUTE

    @property
    def has_failures(self) -> bool:
        return any(measurement.failures.total() for measurement in self.measurements)

    def format_measurements(self) -> list[str]:
        return list(map(self._format_measurement, self.measurements))

    def format_target(self) -> str:
        targets = dict.fromkeys(each.target or self.target for each in self.measurements)
        return " / ".join(f"{round(target, 2):,g}{self.unit}" for target in targets if target)

    def _format_measurement(self, measurement: Measurement) -> str:
        if failures := +measurement.failures:
            return f"**invalid** ({', '.join(f'{name}: {count:,}' for name, count in failures.items())})"
        value, target = measurement.value, measurement.target or self.target
        text = f"{value:,.{0 if value >= 20 else 2}f}{self.unit}"
        if target and (value < target if self.section is Section.HEADLINE else value > target):
            text = f"**{text}**"
        return f"{text} ({measurement.detail})" if measurement.detail else text


def format_report(rows: list[Row], interpreters: list[str]) -> str:
    blocks = []
    for section in Section:
        if not (section_rows := [row for row in rows if row.section is section]):
            continue
        if section is Section.HEADLINE:
            blocks += _format_headline(section_rows, interpreters)
            continue
        lines = (
            [row.title, *row.format_measurements(), row.format_target(), row.baseline] for row in section_rows
        )
        header = ["Work", *interpreters, "At most", "Compared with"]
        blocks += [f"### {section}", _format_table(header, lines)]
    return "\n\n".join(blocks)


def _format_headline(rows: list[Row], interpreters: list[str]) -> list[str]:
    """Return a table with a column for each `title`, and a line for each `baseline`, which names a server."""
    cells: dict[str, list[str]] = {}
    for row in rows:
        target = f" (target {row.format_target()})" if row.target else ""
        cells.setdefault(row.baseline, []).append(" / ".join(row.format_measurements()) + target)
    legend = f"Each peer's CPU per call is divided by the gateway's, on {' / '.join(interpreters)}."
    header = ["Server", *dict.fromkeys(row.title for row in rows)]
    return [f"{GOAL}\n{legend}", _format_table(header, ([name, *line] for name, line in cells.items()))]


def _format_table(header: list[str], lines: Iterable[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, ["---"] * len(header), *lines))

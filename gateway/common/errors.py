"""Configuration errors, each with its file, line, cause and remedy."""

from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path


@dataclass(frozen=True)
class Problem:
    file: Path
    line: int | None
    message: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.message}" if self.line else f"{self.file}: {self.message}"


class ConfigError(Exception):
    """The configuration is invalid. `problems` has every error found, without duplicates."""

    def __init__(self, *problems: Problem) -> None:
        self.problems = tuple(dict.fromkeys(problems))
        super().__init__("\n".join(map(str, self.problems)))


def suggest_choice(value: str, choices: Iterable[str]) -> str:
    """Return a sentence that names the closest match to `value` in `choices`, or lists the first 15."""
    by_lowercase = {choice.lower(): choice for choice in choices}
    if matches := get_close_matches(value[:100].lower(), by_lowercase, n=1):
        return f"Did you mean {by_lowercase[matches[0]]!r}?"
    if not by_lowercase:
        return "There are none."
    ellipsis = ", ..." if len(by_lowercase) > 15 else ""
    return f"Use one of: {', '.join(list(by_lowercase.values())[:15])}{ellipsis}."

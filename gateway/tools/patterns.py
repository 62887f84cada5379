"""Matches costly patterns within a per-call budget of CPU time.

A pattern is costly if it needs backtracking, for lookaround or a back reference, or if it has large counted
repeats. A caller could otherwise stall the process with values that are slow to match.
"""

import re
import time
from functools import partial
from itertools import product
from math import isqrt
from typing import Any

from jsonschema_rs import (
    Draft202012Validator,
    FancyRegexOptions,
    RegexOptions,
    ValidationError,
    ValidationErrorKind,
)

MAX_LENGTH = 4000
MAX_BACKTRACKS = 20_000
SECONDS_PER_CALL = 0.01
MAX_STEPS = 10_000_000

CompiledPattern = tuple[Draft202012Validator, int]

_REPEAT = re.compile(r"(\))?\{(?:[0-9]*,)?([0-9]+),?\}")


def estimate_steps_per_character(pattern: str) -> int:
    """Estimate the matching cost from counted repeats, which even the linear-time engine unrolls."""
    repeats = _REPEAT.findall(pattern)
    ungrouped_steps = 1 + sum(int(count) for group, count in repeats if not group)
    return ungrouped_steps * max((int(count) or 1 for group, count in repeats if group), default=1)


def compile_pattern(pattern: str) -> CompiledPattern:
    """Return a validator and its maximum input length, which is needed as a match cannot be interrupted."""
    build_validator = partial(Draft202012Validator, {"pattern": pattern}, mask="the value")
    max_length = MAX_STEPS // estimate_steps_per_character(pattern)
    try:
        return build_validator(pattern_options=RegexOptions()), max_length
    except ValidationError:
        if not pattern.startswith("^"):  # An unanchored lookaround is retried at each index.
            max_length = 4 * isqrt(max_length)
        options = FancyRegexOptions(backtrack_limit=MAX_BACKTRACKS)
        return build_validator(pattern_options=options), min(max_length, MAX_LENGTH)


class PatternBudget:
    """Once `is_exceeded` is set, patterns are skipped, so the caller must reject the call."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.is_exceeded = False
        self._elapsed_seconds = 0.0

    def build_keyword_class(self) -> type[Any]:
        """Return a custom `pattern` keyword that charges each match to this budget."""
        match_value = self._match_value

        class Pattern:
            def __init__(self, _schema: Any, pattern: str, _path: Any) -> None:
                self._validator, self._max_length = compile_pattern(pattern)

            def validate(self, value: Any) -> None:
                if isinstance(value, str):
                    match_value(self._validator, value, self._max_length)

        return Pattern

    def charge_keys(self, value: Any, patterns: list[CompiledPattern]) -> None:
        """Time each key in `value` against `patterns`, before the validator repeats those matches.

        The validator matches `patternProperties` together with `additionalProperties` in native code, where
        a custom keyword cannot bound it.
        """
        if isinstance(value, dict):
            for key, (validator, max_length) in product(value, patterns):
                self.is_exceeded |= len(key) > max_length
                if self.is_exceeded:
                    return
                start_time = time.thread_time()
                validator.is_valid(key)
                self._elapsed_seconds += time.thread_time() - start_time
                self.is_exceeded = self._elapsed_seconds > SECONDS_PER_CALL
        if isinstance(value, dict | list):
            for item in value.values() if isinstance(value, dict) else value:
                self.charge_keys(item, patterns)

    def _match_value(self, validator: Draft202012Validator, value: str, max_length: int) -> None:
        self.is_exceeded |= len(value) > max_length or self._elapsed_seconds > SECONDS_PER_CALL
        if self.is_exceeded:
            return
        start_time = time.thread_time()
        try:
            validator.validate(value)
        except ValidationError as error:
            self.is_exceeded = isinstance(error.kind, ValidationErrorKind.BacktrackLimitExceeded)
            raise ValueError(error.message) from None
        finally:
            self._elapsed_seconds += time.thread_time() - start_time

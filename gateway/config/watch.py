"""Detects and debounces changes to files.

Files are polled, because notifications miss ConfigMap swaps, network file systems and some bind mounts.
"""

import math
import time
from collections.abc import Iterable
from pathlib import Path

from gateway.common.files import FileStamp, read_file_stamp

DEBOUNCE_SECONDS = 0.3  # A partially written file can be valid.


class FileWatcher:
    def __init__(self, stamps: dict[Path, FileStamp | None]) -> None:
        self._handled_stamps = self._polled_stamps = stamps
        self._needs_retry = False
        self._last_change_at = self._first_change_at = -math.inf

    def poll(self, paths: Iterable[Path]) -> bool:
        """Stat `paths`, and return whether any has changed since the last poll."""
        stamps = {path: read_file_stamp(path) for path in paths}
        if has_changed := stamps != self._polled_stamps:
            now = time.monotonic()
            self._first_change_at = self._first_change_at if self.is_dirty else now
            self._polled_stamps, self._last_change_at = stamps, now
        return has_changed

    def mark_handled(self) -> None:
        self._handled_stamps, self._needs_retry = self._polled_stamps, False

    def schedule_retry(self) -> None:
        """Keep `is_dirty` true until `mark_handled`, after a transient read error."""
        self._needs_retry = True

    @property
    def stamps(self) -> dict[Path, FileStamp | None]:
        """The result of the last poll."""
        return self._polled_stamps

    @property
    def has_unhandled_change(self) -> bool:
        """Whether a file has changed since the last `mark_handled`."""
        return self._polled_stamps != self._handled_stamps

    @property
    def is_dirty(self) -> bool:
        return self._needs_retry or self.has_unhandled_change

    @property
    def seconds_since_first_change(self) -> float:
        """Seconds since the first change that has not been handled."""
        return time.monotonic() - self._first_change_at

    @property
    def is_debouncing(self) -> bool:
        return self.is_dirty and time.monotonic() - self._last_change_at < DEBOUNCE_SECONDS

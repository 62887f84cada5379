"""Reads config files, and records their metadata for change detection."""

import errno
import gc
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from gateway.common.errors import ConfigError, Problem, suggest_choice

MAX_FILE_BYTES = 64 << 20
MAX_UNCOLLECTED_OBJECTS = 500_000

_TRANSIENT_ERRNOS = {errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.EIO, errno.ESTALE, errno.ETIMEDOUT}
_active_pauses: list[None] = []


class FileStamp(NamedTuple):
    inode: int
    size: int
    modified: int
    changed: int


def read_file_stamp(path: Path) -> FileStamp | None:
    """Return metadata that changes if `path` is edited or replaced, or a symlink in it is retargeted."""
    try:
        stat_result = path.stat()
    except (OSError, ValueError):
        return None
    return FileStamp(
        stat_result.st_ino, stat_result.st_size, stat_result.st_mtime_ns, stat_result.st_ctime_ns
    )


def resolve_config_path(config_path: Path, name: str) -> Path:
    expanded = os.path.expanduser(name)  # noqa: PTH111  Path.expanduser raises on an unknown user.
    return Path(os.path.normpath(config_path.parent / expanded))


def get_bundled_directory(name: str) -> Path:
    """Return the `config` or `sample_data` directory: in the package in a wheel, else in the checkout."""
    package = Path(__file__).parents[1]
    return (package / "_shipped" if (package / "_shipped").is_dir() else package.parent) / name


@contextmanager
def pause_gc() -> Iterator[None]:
    """Disable garbage collection, which stalls every thread, while many short-lived objects are allocated.

    Overlapping pauses end with the last one, or with any once MAX_UNCOLLECTED_OBJECTS have accumulated.
    """
    _active_pauses.append(None)  # Atomic, unlike an increment.
    gc.disable()
    try:
        yield
    finally:
        _active_pauses.pop()
        if not _active_pauses or gc.get_count()[0] > MAX_UNCOLLECTED_OBJECTS:
            gc.enable()


class FileReader:
    def __init__(self, overrides: Mapping[Path, bytes] | None = None) -> None:
        """Read the paths in `overrides` from there. They get no stamp, so the reloader rereads them."""
        self._overrides = overrides or {}
        self.contents: dict[Path, bytes] = {}
        self.stamps: dict[Path, FileStamp | None] = {}
        self.has_transient_error = False
        """Whether a read failed with an errno that a retry may clear, such as EMFILE."""

    def read(self, path: Path) -> bytes:
        """Return the content of `path`, which is cached. Raises ConfigError."""
        if path in self._overrides:
            self.stamps[path], self.contents[path] = None, self._overrides[path]
        elif path not in self.contents:
            # Stat first, so that a change during the read is detected.
            self.stamps[path] = read_file_stamp(path)
            self.contents[path] = self._read_from_disk(path)
        return self.contents[path]

    def _read_from_disk(self, path: Path) -> bytes:
        try:
            with path.open("rb") as file:
                content = file.read(MAX_FILE_BYTES + 1)
        except FileNotFoundError:
            names = [name for name in next(os.walk(path.parent), ("", [], []))[2] if not name.startswith(".")]
            advice = (
                suggest_choice(path.name, names)
                if names
                else "Check the path, or run `signalraven-gateway init .`."
            )
            raise ConfigError(Problem(path, None, f"no such file. {advice}")) from None
        except (OSError, ValueError) as error:
            self.has_transient_error |= getattr(error, "errno", None) in _TRANSIENT_ERRNOS
            raise ConfigError(
                Problem(path, None, f"cannot be read: {getattr(error, 'strerror', error)}.")
            ) from None
        if len(content) > MAX_FILE_BYTES:
            raise ConfigError(Problem(path, None, f"larger than the limit of {MAX_FILE_BYTES >> 20} MiB."))
        return content

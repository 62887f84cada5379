"""Distinguishes a file that was installed by a rename from one that may be partially written.

`stat` cannot: a rename and an unlink followed by a create can leave the same inode number and timestamps.
inotify reports which one happened. Without an event, as when another host wrote to a network file system, a
file counts as possibly partial.
"""

import ctypes
import os
import struct
import sys
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from gateway.common.files import FileStamp, read_file_stamp

_IN_MODIFY, _IN_MOVED_TO, _IN_CREATE, _IN_Q_OVERFLOW = 0x2, 0x80, 0x100, 0x4000
_EVENT_HEADER = struct.Struct("iIII")  # Watch descriptor, mask, cookie, name length.
_MAX_SYMLINKS = 40  # The kernel's limit for one path.
_libc = ctypes.CDLL(None)


class RenameMonitor:
    def __init__(self) -> None:
        self._descriptor = -1
        self._renamed_stamps: dict[Path, FileStamp | None] = {}

    def poll(self, paths: Collection[Path]) -> None:
        """Process the events since the last call. The first call for a path only starts to watch it."""
        if self._descriptor < 0 and sys.platform == "linux":
            self._descriptor = _libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        if self._descriptor < 0:
            return
        entries = {path: {self._add_watch(each): each for each in _list_entries(path)} for path in paths}
        for key, mask in self._read_events():
            for path in paths:
                entry = entries[path].get(key)
                if entry and mask & _IN_MOVED_TO:
                    self._renamed_stamps[path] = _get_stamp_at_rename(path, entry)
                elif entry or mask & _IN_Q_OVERFLOW:
                    self._renamed_stamps[path] = None

    def is_renamed(self, path: Path, stamp: FileStamp | None) -> bool:
        """Return whether a rename installed the version of `path` with `stamp`, and no write has followed."""
        if sys.platform != "linux":  # There is no inotify. A rename updates the ctime, and not the mtime.
            return stamp is not None and stamp.modified < stamp.changed
        return stamp is not None and self._renamed_stamps.get(path) == stamp

    def close(self) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)
        self._descriptor = -1

    def _add_watch(self, entry: Path) -> tuple[int, bytes]:
        """Return the key of `entry`'s events. Adding a watch is idempotent."""
        mask = _IN_MODIFY | _IN_MOVED_TO | _IN_CREATE
        watch_descriptor = _libc.inotify_add_watch(self._descriptor, bytes(entry.parent), mask)
        return watch_descriptor, os.fsencode(entry.name)

    def _read_events(self) -> Iterator[tuple[tuple[int, bytes], int]]:
        with suppress(BlockingIOError):
            while buffer := os.read(self._descriptor, 1 << 16):
                offset = 0
                while offset < len(buffer):
                    watch_descriptor, mask, _, length = _EVENT_HEADER.unpack_from(buffer, offset)
                    offset += _EVENT_HEADER.size + length
                    yield (watch_descriptor, buffer[offset - length : offset].rstrip(b"\0")), mask


def _list_entries(path: Path) -> list[Path]:
    """Return each symlink that resolving `path` follows, such as a ConfigMap's `..data`, then the file."""
    symlinks: list[Path] = []
    with suppress(OSError, ValueError):
        while len(symlinks) < _MAX_SYMLINKS:
            symlink = next((each for each in (*reversed(path.parents), path) if each.is_symlink()), None)
            if symlink is None:
                return [*symlinks, path]
            symlinks.append(symlink)
            path = symlink.parent / symlink.readlink() / path.relative_to(symlink)
    return []


def _get_stamp_at_rename(path: Path, entry: Path) -> FileStamp | None:
    """Return the stamp of `path`, or None if it changed after `entry` was renamed.

    Such a write has no event if it went to a symlink's new target, which was not yet watched.
    """
    stamp = read_file_stamp(path)
    with suppress(OSError):
        if stamp and stamp.changed <= entry.lstat().st_ctime_ns:
            return stamp
    return None

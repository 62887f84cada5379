"""Atomic file replacement under an exclusive lock, which preserves symlinks, mode and owner."""

import difflib
import errno
import io
import os
import stat
import tempfile
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from filelock import AsyncFileLock

LOCK_TIMEOUT_SECONDS = 60
_DRAFT_PREFIX, _STALE_DRAFT_SECONDS = ".signalraven-gateway-draft-", 600


@asynccontextmanager
async def lock_file(path: Path, timeout_seconds: float) -> AsyncIterator[None]:
    """Hold an exclusive lock for `path`. The kernel releases it if the process is killed.

    Raises TimeoutError after `timeout_seconds`, or another OSError if `path` cannot be replaced.
    """
    async with _create_file_lock(path, timeout_seconds):
        yield


def _create_file_lock(path: Path, timeout_seconds: float) -> AsyncFileLock:
    target = path.resolve()
    _require_writable(target)

    def copy_permissions(lock_fd: int) -> None:
        with suppress(PermissionError):
            _copy_owner_and_mode(target.stat(), lock_fd)

    # The lock file persists. If it were left owned by root, the gateway's user could not open it again.
    lock_path = target.with_name(f".{target.name}.lock")
    return AsyncFileLock(lock_path, timeout_seconds, on_acquired=copy_permissions, run_in_executor=False)


def _require_writable(path: Path) -> None:
    # Check the mode explicitly: rename ignores it, and os.access is always true for root.
    if not (path.stat().st_mode & 0o222 and os.access(path, os.W_OK)):
        raise PermissionError(errno.EACCES, "it is read-only")


def replace_file(target: Path, old: bytes | None, new: bytes, *, writer_id: int = 0) -> bool:
    """Write `new` to a temporary file, and rename that to `target`, which is created if it does not exist.

    Unless `old` is None, return False if `target` no longer contains it: text editors take no lock.
    Concurrent writers must either hold `lock_file` or pass distinct values of `writer_id`.
    """
    temporary_path = target.with_name(f".{target.name}.{writer_id}.draft")
    temporary_path.unlink(missing_ok=True)  # Left by a killed writer.
    original = target.stat() if target.exists() else None
    mode = 0o600 if original else 0o666
    try:
        with open(temporary_path, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(new)
            file.flush()
            if original:
                _copy_owner_and_mode(original, file.fileno())
            os.fsync(file.fileno())
        if old is not None and target.read_bytes() != old:
            return False
        temporary_path.replace(target)
    finally:
        temporary_path.unlink(missing_ok=True)
    _sync_directory(target.parent)
    return True


@contextmanager
def open_private_replacement(target: Path) -> Iterator[BinaryIO]:
    """Yield a new file with mode 0600, which replaces `target` unless the context raises."""
    if target.exists():
        _require_writable(target)
    for path in target.parent.glob(f"{_DRAFT_PREFIX}*"):  # Left by killed writers, of any target.
        with suppress(OSError):
            if path.stat().st_mtime < time.time() - _STALE_DRAFT_SECONDS:
                path.unlink()
    fd, name = tempfile.mkstemp(prefix=_DRAFT_PREFIX, dir=target.parent)
    try:
        with os.fdopen(fd, "wb") as file:
            yield file
            file.flush()
            os.fsync(fd)
        Path(name).replace(target)
    finally:
        Path(name).unlink(missing_ok=True)
    _sync_directory(target.parent)


def _sync_directory(directory: Path) -> None:
    directory_fd = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(directory_fd)  # Otherwise a power failure could undo the rename, and with it a denial.
    finally:
        os.close(directory_fd)


def _copy_owner_and_mode(original: os.stat_result, fd: int) -> None:
    try:
        os.fchown(fd, original.st_uid, original.st_gid)
    except PermissionError:
        # Under a new owner the gateway might be unable to read the file, and would keep the old policy.
        if not original.st_mode & stat.S_IROTH:
            raise PermissionError(errno.EPERM, "only its owner can replace it") from None
        os.fchown(fd, -1, original.st_gid)
    os.fchmod(fd, stat.S_IMODE(original.st_mode))


def format_patch(path: Path, old: bytes, new: bytes) -> str:
    """Return a unified diff from `old` to `new` that `git apply` accepts."""
    # Use a relative path: a container path such as /etc/gateway/config/policy.yaml is not in the checkout.
    path, root = path.absolute(), Path.cwd()
    if not path.is_relative_to(root) or root == root.parent:
        root = path.parent.parent
    name = path.relative_to(root)
    old_lines, new_lines = (io.StringIO(content.decode()).readlines() for content in (old, new))
    lines = difflib.unified_diff(old_lines, new_lines, f"a/{name}", f"b/{name}")
    return "".join(
        line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines
    )

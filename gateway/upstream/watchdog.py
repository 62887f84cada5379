"""One timer for all API calls. An `asyncio.timeout` for each would cost a twentieth of the call."""

import asyncio
from collections.abc import Callable
from typing import Any, cast

Task = asyncio.Task[Any]

_get_current_task = cast(Callable[[asyncio.AbstractEventLoop], Task], asyncio.current_task)


class Watchdog:
    """A context manager that raises TimeoutError after `timeout_seconds`. Concurrent tasks can share it."""

    def __init__(self, timeout_seconds: float) -> None:
        self.timeout_seconds = timeout_seconds
        self._loop = asyncio.get_running_loop()
        # Every call gets the same timeout, so the deadlines are in order.
        self._deadlines: dict[Task, float] = {}
        self._timer: asyncio.TimerHandle | None = None

    def __enter__(self) -> None:
        self._deadlines[_get_current_task(self._loop)] = self._loop.time() + self.timeout_seconds
        if self._timer is None:
            self._cancel_expired_tasks()

    def __exit__(self, exception_type: type[BaseException] | None, *_: object) -> None:
        task = _get_current_task(self._loop)
        is_expired = self._deadlines.pop(task, None) is None
        # If the client also disconnected, the task stays cancelled.
        if is_expired and task.uncancel() == 0 and exception_type is asyncio.CancelledError:
            raise TimeoutError

    def _cancel_expired_tasks(self) -> None:
        self._timer = None
        for task, deadline in list(self._deadlines.items()):
            if deadline > self._loop.time():
                self._timer = self._loop.call_at(deadline, self._cancel_expired_tasks)
                return
            del self._deadlines[task]
            task.cancel()

"""Access to the state store for the duration of one change."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from gateway.state.store import StateError, Store

T = TypeVar("T")


class StoreSession:
    """Lets a change continue without the store. After one failure it is skipped, to avoid more timeouts."""

    def __init__(self, store: Store | None, error: str | None = None) -> None:
        self._store = store
        self.error = error

    @property
    def is_available(self) -> bool:
        return self._store is not None and self.error is None

    async def run(self, operation: Callable[[Store], Awaitable[T]]) -> T | None:
        """Return the result of `operation`, or None if there is no store or it has failed."""
        if self._store is None or self.error:
            return None
        try:
            return await operation(self._store)
        except StateError as error:
            self.error = str(error)
            return None

"""The `state` key of gateway.yaml: a SQLite file, or the URL of a Valkey or Redis server."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from gateway.common.files import resolve_config_path

_SCHEMES = ("redis", "rediss", "redis+sentinel", "rediss+sentinel")


@dataclass(frozen=True)
class StateLocation:
    """Exactly one of `path` and `url` is set."""

    path: Path | None = None
    url: str = field(default="", repr=False)  # It may contain a password.

    @classmethod
    def parse(cls, text: object) -> Self:
        """Parse the value of `state`. Raise ValueError if it is neither a path nor a supported URL."""
        if isinstance(text, str) and text:
            scheme, separator, _ = text.partition("://")
            if not separator:
                return cls(path=Path(text))
            if scheme in _SCHEMES:
                return cls(url=text)
        raise ValueError(
            "write a file path, or a URL that starts with redis://, rediss:// or redis+sentinel://."
        )

    def resolve(self, config_path: Path) -> "StateLocation":
        """Return the location with a relative `path` resolved against the directory of `config_path`."""
        return StateLocation(resolve_config_path(config_path, str(self.path))) if self.path else self

    @property
    def is_remote(self) -> bool:
        return self.path is None

    @property
    def is_missing_file(self) -> bool:
        return self.path is not None and not self.path.exists()

    def can_switch_to(self, other: "StateLocation") -> bool:
        """Return whether a reload can apply `other`. A URL may change, because passwords are rotated."""
        return self == other or (self.is_remote and other.is_remote)

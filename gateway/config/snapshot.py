"""The operator's files, validated together. A reload replaces the snapshot atomically."""

from dataclasses import dataclass
from pathlib import Path

from gateway.common.files import FileReader
from gateway.config.model import Config
from gateway.config.tools import Catalog
from gateway.policy.context import PolicyContext
from gateway.policy.engine import Policy


@dataclass(frozen=True, eq=False)
class Snapshot:
    config: Config
    tools: Catalog
    policy_context: PolicyContext
    """What `config`, `tools` and connectors.yaml give the next policy that is loaded."""
    policy: Policy
    files: FileReader
    """The contents and stamps of the files that `config` and `tools` were read from."""
    deferred: tuple[Policy, ...] = ()
    """Newer, possibly partial versions of `policy`. They can restrict access, but not grant it."""

    @property
    def contents(self) -> dict[Path, bytes]:
        """The contents of all files, from which `load_snapshot` can rebuild this snapshot."""
        return self.files.contents | {self.policy.path: self.policy.content}

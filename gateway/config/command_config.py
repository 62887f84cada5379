"""The part of the configuration that the approver's commands need.

It can be read from a gateway.yaml that has errors in other keys, or whose secrets are not set in this shell,
so that neither delays a denial.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from pydantic import TypeAdapter, ValidationError

from gateway.auth.config import ClaimNames
from gateway.common.document import Document
from gateway.common.errors import ConfigError, Problem
from gateway.common.files import FileReader, get_bundled_directory, resolve_config_path
from gateway.common.jsontext import get_by_path
from gateway.common.model import Model
from gateway.common.urls import Address
from gateway.config.admin import Admin
from gateway.config.model import Config, Limits
from gateway.config.snapshot import Snapshot
from gateway.config.tools import Catalog, CatalogReader
from gateway.policy.context import PolicyContext
from gateway.policy.engine import Policy
from gateway.policy.known_connectors import KnownConnectors, read_known_connectors
from gateway.policy.load import read_policy
from gateway.state.location import StateLocation
from gateway.state.store import StateError, Store
from gateway.upstream.config import SameResource, StaticCredential


@dataclass(frozen=True)
class CommandConfig:
    """`state`, `listen`, `admin` and `tools` are None if they cannot be read."""

    path: Path
    policy_path: Path
    state: StateLocation | None
    listen: Address | None
    admin: Admin | None
    tools: Catalog | None
    policy_context: PolicyContext
    problems: tuple[Problem, ...] = ()
    """The errors in gateway.yaml and in the catalog."""
    has_webhook: bool = False
    """Whether the key is present. Its secrets need not be set, because a gateway sends the events."""

    @classmethod
    def from_config(
        cls, config: Config, tools: Catalog | None, known: KnownConnectors, problems: tuple[Problem, ...] = ()
    ) -> Self:
        context = build_policy_context(config, tools)._replace(known_connectors=known)
        location = config.state_location
        return cls(
            config.path,
            config.policy_path,
            location,
            config.listen,
            config.admin,
            tools,
            context,
            problems,
            config.webhook is not None,
        )

    @classmethod
    def from_snapshot(cls, snapshot: Snapshot) -> Self:
        return cls.from_config(snapshot.config, snapshot.tools, snapshot.policy.context.known_connectors)

    @classmethod
    def load(cls, config: Config, files: FileReader) -> Self:
        """Read the catalog and the known connectors that `config` names. Their errors go into `problems`."""
        known, known_problems = load_known_connectors(config.path, config.connectors, files)
        header_names, max_result_bytes = config.upstream.configured_header_names, config.limits.result_bytes
        tools, catalog_problems = _load_catalog(
            config.path, files, config.tools, config.samples, header_names, max_result_bytes
        )
        return cls.from_config(config, tools, known, (*known_problems, *catalog_problems))

    @classmethod
    def from_invalid_document(cls, document: Document, files: FileReader) -> Self:
        """Validate each key separately. Raise ConfigError if `policy` cannot be read."""
        path, data, problems = document.path, document.data, tuple(document.problems)
        policy, catalog_names, samples, state, listen, admin = (
            _read_key(Config, data, key) for key in ("policy", "tools", "samples", "state", "listen", "admin")
        )
        if policy is None or not isinstance(data, dict):
            raise ConfigError(*problems)
        tools = None
        if catalog_names and samples:
            tools, catalog_problems = _load_catalog(
                path, files, catalog_names, samples, ("Authorization",), Limits().result_bytes
            )
            problems += catalog_problems
        workspace_claims = _read_key(ClaimNames, get_by_path(data, "auth.claims"), "workspace")
        known, known_problems = load_known_connectors(path, _read_key(Config, data, "connectors"), files)
        problems += known_problems
        context = PolicyContext(
            known_connectors=known,
            workspace_claims=workspace_claims or (),
            reads_workspaces=workspace_claims != (),
            reads_registrations=get_by_path(data, "auth.registrations") is not None,
        )
        location = state.resolve(path) if state and not find_state_error(state) else None
        return cls(
            path,
            resolve_config_path(path, policy),
            location,
            listen,
            admin,
            tools,
            _add_tools(context, tools),
            problems,
            data.get("webhook") is not None,
        )

    def load_policy(self, files: FileReader) -> Policy:
        """Read the policy file. Raise ConfigError if it is invalid."""
        return read_policy(self.policy_path, files.read(self.policy_path), self.policy_context)


def load_known_connectors(
    config_path: Path, name: str | None, files: FileReader
) -> tuple[KnownConnectors, tuple[Problem, ...]]:
    """Return the list in the file `name`, or else the bundled one. An invalid list counts as empty."""
    path = (
        resolve_config_path(config_path, name)
        if name
        else get_bundled_directory("config") / "connectors.yaml"
    )
    try:
        return read_known_connectors(path, files.read(path)), ()
    except ConfigError as error:
        return KnownConnectors(), error.problems


def build_policy_context(config: Config, tools: Catalog | None) -> PolicyContext:
    credential = config.upstream.credential
    context = PolicyContext(
        forwards_token=isinstance(credential, SameResource),
        only_workspace=credential.workspace if isinstance(credential, StaticCredential) else None,
        workspace_claims=config.auth.claims.workspace,
        reads_workspaces=bool(config.auth.claims.workspace),
        reads_registrations=bool(config.auth.registrations),
    )
    return _add_tools(context, tools)


def find_state_error(location: StateLocation) -> StateError | None:
    """Validate the URL of `location`, without connecting."""
    try:
        Store(location)
    except StateError as error:
        return error
    return None


def _load_catalog(
    config_path: Path,
    files: FileReader,
    catalog_names: Iterable[str],
    samples: str,
    header_names: Iterable[str],
    max_result_bytes: int,
) -> tuple[Catalog | None, tuple[Problem, ...]]:
    reader = CatalogReader(files, resolve_config_path(config_path, samples), *header_names)
    catalog_paths = [resolve_config_path(config_path, name) for name in catalog_names]
    try:
        return reader.read(catalog_paths, max_result_bytes), ()
    except ConfigError as error:
        return None, error.problems


def _add_tools(context: PolicyContext, tools: Catalog | None) -> PolicyContext:
    if tools is None:
        return context
    tool_scopes = {name: tool.scopes for name, tool in tools.items()}
    return context._replace(tool_scopes=tool_scopes, row_paths=tools.row_paths)


def _read_key(model: type[Model], data: object, key: str) -> Any:
    """Return the value of one field of `model` in `data`, its default if it is absent, or None if invalid."""
    field, value = model.model_fields[key], get_by_path(data, key)
    value = field.default if value is None else value
    if "${" in str(value):  # An unset variable is left unexpanded.
        return None
    try:
        return TypeAdapter(field.rebuild_annotation()).validate_python(value)
    except ValidationError:
        return None

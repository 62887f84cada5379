"""Loads the operator's files. `serve` and `check` share this loader, so they validate identically."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

from gateway.common.document import Document
from gateway.common.errors import ConfigError
from gateway.common.files import FileReader, pause_gc
from gateway.common.model import validate_model
from gateway.config.command_config import CommandConfig, find_state_error
from gateway.config.model import Config
from gateway.config.snapshot import Snapshot
from gateway.config.tools import Catalog
from gateway.config.variables import expand_variables
from gateway.policy.engine import Policy


def load_snapshot(path: Path, saved_contents: Mapping[Path, bytes] | None = None) -> Snapshot:
    """Load all files, without network access. Raise ConfigError with the problems of every file.

    `saved_contents` overrides the files on disk, by path.
    """
    files = FileReader(saved_contents)
    config, command_config = read_config_and_tools(path, files)
    policy = _load_policy(command_config, FileReader(saved_contents), include_config_problems=True)
    if config is None or command_config.tools is None or command_config.problems:
        raise ConfigError(*command_config.problems)
    return Snapshot(config, command_config.tools, command_config.policy_context, policy, files)


def load_policy_only(path: Path) -> tuple[Catalog, Policy]:
    """Load the catalog and the policy. If the catalog loads, ignore gateway.yaml's other problems."""
    _, config = read_config_and_tools(path, FileReader())
    policy = _load_policy(config, FileReader(), include_config_problems=config.tools is None)
    if config.tools is None:
        raise ConfigError(*config.problems)
    return config.tools, policy


@pause_gc()
def read_config_and_tools(path: Path, files: FileReader) -> tuple[Config | None, CommandConfig]:
    """Return the config, or None if it is invalid, and the part of it that the commands need.

    Raise ConfigError if the `policy` key cannot be read.
    """
    document = Document(path, files.read(path), partial(expand_variables, path, files))
    config = validate_model(Config, document, document.data)
    if config and not document.problems and (error := find_state_error(config.set_path(path).state_location)):
        document.report_problem(["state"], str(error))
    if config is None or document.problems:
        return None, CommandConfig.from_invalid_document(document, files)
    return config, CommandConfig.load(config, files)


def _load_policy(config: CommandConfig, files: FileReader, *, include_config_problems: bool) -> Policy:
    try:
        return config.load_policy(files)
    except ConfigError as error:
        raise ConfigError(*(config.problems if include_config_problems else ()), *error.problems) from None

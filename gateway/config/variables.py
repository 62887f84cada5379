"""Variables in gateway.yaml: `${NAME}`, `${NAME:-default}` and `${file:PATH}`."""

import os
import re
from pathlib import Path

from gateway.common.document import parse_text_scalar
from gateway.common.errors import ConfigError
from gateway.common.files import FileReader, resolve_config_path

_VARIABLE = re.compile(r"\$\{(?:file:(?!-)([^}]+)|(\w+)(?::-([^}]*))?)\}")
# Matches a variable in an unsupported syntax. `$NAME` matches only in a value of one or two words, such as
# `Bearer $KEY`, because prose can contain dollar signs.
_UNSUPPORTED_SYNTAX = re.compile(r"\$\{|^(\w+ )?(\$[A-Za-z_]\w*|%\w+%|\S*\$([A-Z][A-Z0-9_]+\b|\(\w+\))\S*)$")


def expand_variables(config_path: Path, files: FileReader, text: str, is_plain: bool) -> str | None:
    """Expand the variables in the scalar `text`. Raise ValueError if one is unset or malformed.

    This runs once, after parsing, so that a variable's value is never interpreted as YAML.
    """

    def resolve_variable(match: re.Match[str]) -> str:
        file_name, name, default = match.groups()
        if file_name:
            return _read_secret(resolve_config_path(config_path, file_name.strip()), files)
        value = os.environ.get(name, "").strip() or default
        if value is None:
            raise ValueError(f"${name} is not set. Set it, or give a default: ${{{name}:-value}}.")
        return value

    # If it were accepted, the literal text `$GATEWAY_ADMIN_TOKEN` would be the console's password.
    if _UNSUPPORTED_SYNTAX.search(_VARIABLE.sub("-", text)):
        hint = "Write it as ${NAME} or ${NAME:-default}. If it is meant as text, put that in a variable."
        raise ValueError(f"this looks like a variable. {hint}")
    expanded, count = _VARIABLE.subn(resolve_variable, text)
    return (expanded or None) if count else parse_text_scalar(text, is_plain)


def _read_secret(path: Path, files: FileReader) -> str:
    """Read a secret through `files`, so that the reloader detects its rotation."""
    try:
        secret = files.read(path).decode("utf-8-sig").strip()
    except ConfigError as error:
        raise ValueError(str(error)) from None
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text.") from None
    if not secret:  # An empty value counts as absent, which could disable the protection.
        raise ValueError(f"{path} is empty. Write the secret in it.")
    return secret

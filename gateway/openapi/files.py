"""Read a document's files. References are confined to JSON and YAML files under its directory."""

import os
import posixpath
import re
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import orjson

from gateway.common.document import Document, parse_json_scalar
from gateway.common.errors import ConfigError, Problem

MAX_DOCUMENT_BYTES = 100_000_000
"""The limit on the combined size of a document's files."""

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*:|//")


class UnreadableReferenceError(Exception):
    """A referenced file cannot be read. The message is a predicate whose subject is the reference."""


def create_file_error(path: Path, message: str, line: int | None = None) -> ConfigError:
    return ConfigError(Problem(path, line, message))


class DocumentFiles:
    """A cache of parsed files. The constructor raises ConfigError if `main_path` cannot be read."""

    def __init__(self, main_path: Path) -> None:
        self._bytes_read = 0
        self.root = self._read_and_parse_file(main_path)
        self._main_path = main_path.resolve()
        self._contents: dict[str, Any] = {"": self.root}

    def get_content(self, uri: str) -> Any:
        """Return the parsed file at `uri`, a reference's part before `#`. Raise UnreadableReferenceError."""
        if uri not in self._contents:
            try:
                self._contents[uri] = self._load_referenced_file(uri)
            except UnreadableReferenceError as error:
                self._contents[uri] = error
        if isinstance(content := self._contents[uri], UnreadableReferenceError):
            raise content.with_traceback(None)
        return content

    def _load_referenced_file(self, uri: str) -> Any:
        if _URL.match(uri):
            raise UnreadableReferenceError("is a URL, which is never fetched")
        directory, name = self._main_path.parent, unquote(uri)
        if not name.isprintable():
            raise UnreadableReferenceError("is not a valid file name")
        path = Path(os.path.realpath(directory / name))  # Resolve symbolic links before the check.
        if path == self._main_path:
            return self.root
        if not path.is_relative_to(directory):
            raise UnreadableReferenceError("is outside the document's directory, so it is not read")
        if path.suffix.lower() not in (".json", ".yaml", ".yml"):
            raise UnreadableReferenceError("is not a .json, .yaml or .yml file")
        if not os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises for a name that is too long.)
            raise UnreadableReferenceError("names a file that does not exist")
        try:
            content = self._read_and_parse_file(path)
        except ConfigError as error:
            problem = error.problems[0]
            line = f" at line {problem.line}" if problem.line else ""
            raise UnreadableReferenceError(f"cannot be read{line}: {problem.message.rstrip('.')}") from None
        _rebase_references(content, quote(path.relative_to(directory).as_posix()))
        return content

    def _read_and_parse_file(self, path: Path) -> Any:
        try:
            with path.open("rb") as file:
                content = file.read(MAX_DOCUMENT_BYTES - self._bytes_read + 1)
            if self._bytes_read + len(content) > MAX_DOCUMENT_BYTES:
                raise create_file_error(path, f"the document is over {MAX_DOCUMENT_BYTES // 10**6} MB.")
            self._bytes_read += len(content)
            if path.suffix.lower() == ".json":
                return orjson.loads(content.decode("utf-8-sig"))
        except OSError as error:
            raise create_file_error(path, f"{error.strerror}. Give the path of a local file.") from None
        except UnicodeDecodeError:
            raise create_file_error(path, "the file is not UTF-8. Save it as UTF-8.") from None
        except orjson.JSONDecodeError as error:
            raise create_file_error(path, f"not valid JSON: {error.msg}.", error.lineno) from None
        document = Document(path, content, _parse_scalar)
        if document.problems:
            raise ConfigError(*document.problems)
        return document.data


def _parse_scalar(text: str, plain: bool) -> Any:
    value = parse_json_scalar(text, plain)
    # orjson supports only 64-bit integers. Longer digit strings are identifiers in practice.
    return text if isinstance(value, int | float) and not -(2**63) <= value < 2**64 else value


def _rebase_references(content: Any, file_uri: str) -> None:
    """Rewrite each `$ref` in `content` from relative to `file_uri` to relative to the main file."""
    pending = [content]
    while pending:
        node = pending.pop()
        if isinstance(node, list):
            pending += node
        elif isinstance(node, dict):
            pending += node.values()
            if isinstance(reference := node.get("$ref"), str) and not _URL.match(reference):
                target_uri, separator, pointer = reference.partition("#")
                rebased_uri = posixpath.normpath(posixpath.join(posixpath.dirname(file_uri), target_uri))
                node["$ref"] = f"{rebased_uri if target_uri else file_uri}{separator}{pointer}"

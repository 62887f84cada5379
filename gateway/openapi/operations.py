"""Read a document's operations, and give each a tool name that is independent of the selection."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, Literal

from gateway.openapi.source import Json, OpenApiDocument, UnsupportedError, as_dict, as_list
from gateway.openapi.swagger import convert_swagger_operation
from gateway.openapi.text import make_unique_name, to_snake_case
from gateway.tools.spec import PLACEHOLDER

MAX_OPERATIONS = 20_000

SelectorKind = Literal["tag", "path", "operation"]

_READ_VERBS = re.compile(
    "get|list|read|search|find|fetch|retrieve|return|query|describe|show|check|count|watch|download|info|status"
)
# These are never the name of a resource, so they count even at the end of a path whose operation is `get...`.
_UNAMBIGUOUS_WRITE_VERBS = re.compile(
    "revoke|uninstall|delete|remove|destroy|purge|logout|signout|unsubscribe|cancel|disable|enable|deactivate"
    "|activate|create|send|exec|restart"
)
_WRITE_VERBS = re.compile(
    f"{_UNAMBIGUOUS_WRITE_VERBS.pattern}|add|update|set|reset|open|close|push|publish|share|connect|install"
    "|subscribe|start|stop|trigger|approve|reject|execute|rotate|regenerate|write|exchange|request|submit"
    "|confirm|refresh|clear|toggle|join|leave|mark|move|reboot"
)
_METHODS = ("get", "post", "put", "patch", "delete", "head", "options", "trace")


@dataclass(frozen=True)
class Operation:
    name: str
    method: str
    raw_path: str
    spec: Json
    """The operation object, with inherited parameters, servers and security merged in."""
    read_error: str = ""
    """Why `spec` is unreadable. The operation yields no tool, but still counts for `other_paths`."""

    def __str__(self) -> str:
        return f"{self.method} {self.raw_path}"

    @property
    def path(self) -> str:
        """The path without its fragment, which documents add to declare the same path twice."""
        return self.raw_path.partition("#")[0]

    @property
    def servers(self) -> list[str]:
        return [_expand_server_url(as_dict(server)) for server in as_list(self.spec.get("servers"))] or [""]

    def list_selector_values(self, kind: SelectorKind) -> list[str]:
        if kind == "operation":
            return [self.name, str(self.spec.get("operationId", self.name))]
        return list(map(str, as_list(self.spec.get("tags")))) if kind == "tag" else [self.path]

    def matches(self, kind: SelectorKind, pattern: str) -> bool:
        """Return whether the case-insensitive glob `pattern` selects this operation."""
        glob = pattern.lower().replace("[", "[[]")
        return any(fnmatchcase(value.lower(), glob) for value in self.list_selector_values(kind))


def read_operations(source: OpenApiDocument) -> tuple[list[Operation], dict[str, str]]:
    """Return the operations, and the reason for each path, operation or webhook that is left out."""
    operations: dict[str, Operation] = {}
    left_out = {
        f"webhook {name}": "a webhook is a request from the API, not to it"
        for name in as_dict(source.root.get("webhooks"))
    }
    for path, path_item in _iter_path_items(source, left_out):
        for method in (key for key in path_item if key.lower() in _METHODS):
            try:
                spec, read_error = _resolve_operation_spec(source, path_item, path_item[method]), ""
            except UnsupportedError as error:
                spec, read_error = as_dict(path_item[method]), str(error)
                left_out[f"{method.upper()} {path}"] = read_error
            name = make_unique_name(_derive_tool_name(method, path, spec), operations)
            operations[name] = Operation(name, method.upper(), path, spec, read_error)
        if len(operations) > MAX_OPERATIONS:
            raise source.create_error(f"the document has more than {MAX_OPERATIONS:,} operations. Split it.")
    return list(operations.values()), left_out


def find_write_verb(operation: Operation, scopes: Sequence[str]) -> str | None:
    """Return the word that shows that a GET writes: the first verb of its id, summary or `scopes`."""
    words = to_snake_case(str(operation.spec.get("operationId") or "")[:500]).split("_")
    path_word = to_snake_case(PLACEHOLDER.sub("", operation.path)).rpartition("_")[2]
    if words[0] != "list" and _UNAMBIGUOUS_WRITE_VERBS.fullmatch(path_word):
        return path_word
    if _READ_VERBS.fullmatch(words[-1]) or "is" in words:  # The middle words are then nouns.
        words = [words[0], words[-1]]
    summary = str(operation.spec.get("summary") or operation.spec.get("description"))[:40]
    words.append(re.sub("((?<=sh)e)?s$", "", to_snake_case(summary).partition("_")[0]))
    scope_words = to_snake_case(" ".join(scopes)).split("_")
    if not any(map(_READ_VERBS.fullmatch, scope_words)):
        words += scope_words
    verb = next((word for word in words if _READ_VERBS.fullmatch(word) or _WRITE_VERBS.fullmatch(word)), "")
    return verb if _WRITE_VERBS.fullmatch(verb) else None


def _iter_path_items(source: OpenApiDocument, left_out: dict[str, str]) -> Iterator[tuple[str, Json]]:
    def resolve(subject: str, node: Any) -> Json:
        try:
            return source.resolve(node)
        except UnsupportedError as error:
            left_out[subject] = str(error)
            return as_dict(node)

    for path, node in resolve("paths", source.root.get("paths")).items():
        if not path.startswith(("x-", "$ref")):
            yield path, resolve(path, node)


def _resolve_operation_spec(source: OpenApiDocument, path_item: Json, node: Any) -> Json:
    if not isinstance(node, dict):
        raise UnsupportedError("the document does not describe it")
    operation, root = source.resolve(node), source.root
    spec = operation | {
        "parameters": as_list(path_item.get("parameters")) + as_list(operation.get("parameters")),
        "servers": operation.get("servers") or path_item.get("servers") or root.get("servers"),
        "security": operation.get("security", root.get("security")),
        "responses": source.resolve(operation.get("responses")),
    }
    return convert_swagger_operation(source, spec) if source.is_swagger else spec


def _derive_tool_name(method: str, path: str, spec: Json) -> str:
    name = to_snake_case(str(spec.get("operationId") or "")[:500])
    if re.match("[a-z]", name):
        return name
    return to_snake_case(f"{method} {name or path[:500].replace('{', ' by ')}")


def _expand_server_url(server: Json) -> str:
    url = str(server.get("url", ""))
    for name, variable in as_dict(server.get("variables")).items():
        url = url.replace(f"{{{name}}}", str(as_dict(variable).get("default", f"{{{name}}}")))
    return f"https:{url}".rstrip("/") if url.startswith("//") else url.rstrip("/")

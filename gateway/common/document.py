"""Parses YAML into plain data, and maps each location in the data to its line number.

Keys are always strings. A duplicate key is an error, because its value would silently override the first.
"""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import yaml

from gateway.common.errors import ConfigError, Problem

MAX_DEPTH = 100
MAX_VALUES = 5_000_000  # Counted with aliases expanded, since a few aliases can expand to gigabytes.

Location = Sequence[str | int]
ScalarParser = Callable[[str, bool], Any]
"""Converts the text of a scalar and whether it is unquoted to a value. May raise ValueError."""

_NULLS = {"", "~", "null", "Null", "NULL"}
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]{0,999})")
_FLOAT = re.compile(r"[-+]?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]{1,2})?")
_NO_BREAK_SPACE = re.compile(rb"[ \w-]*(: *)?\xc2\xa0")
_EMPTY_LIST = re.compile(rb"\w+: *\[\]")


def parse_text_scalar(text: str, is_plain: bool) -> str | None:
    """Return `text` or None. The model converts types, so an id such as `007` or `1e5` is preserved."""
    return None if is_plain and text in _NULLS else text


def parse_json_scalar(text: str, is_plain: bool) -> Any:
    """Convert `text` to a JSON type as YAML 1.2 does: `no`, `12:30` and `2027-06-30` are strings."""
    if is_plain:
        if text.lower() in ("true", "false"):
            return text.lower() == "true"
        if _INTEGER.fullmatch(text):
            return int(text)
        if _FLOAT.fullmatch(text):
            return float(text)
    return parse_text_scalar(text, is_plain)


class _Composer(yaml.CBaseLoader):
    """Limits nesting to MAX_DEPTH. libyaml recurses in C, so deeper input could overflow the stack."""

    depth = 0

    def descend_resolver(self, current_node: yaml.Node | None, current_index: object) -> None:
        del current_index
        self.depth += 1
        if current_node and self.depth > MAX_DEPTH:
            raise _create_yaml_error(current_node, f"nested more than {MAX_DEPTH} levels deep")

    def ascend_resolver(self) -> None:
        self.depth -= 1

    def resolve(self, *_node: object) -> str:
        return ""  # Tags are unused, and implicit tag resolution is slow.


def _create_yaml_error(node: yaml.Node, problem: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)


def _suggest_syntax_fix(cause: str, lines: list[bytes]) -> str:
    """Return advice on the likely cause of a parse error in the last of `lines`."""
    if "undefined alias" in cause:
        return "A *name repeats the value marked &name above it. Put that mark back, or write the value here."
    content_lines = [(n, line) for n, line in enumerate(lines, 1) if line.strip()[:1] not in (b"", b"#")][-2:]
    for line_number, line in content_lines:
        if _NO_BREAK_SPACE.match(line):
            return f"Line {line_number} has a no-break space (U+00A0). Replace it with a plain space."
        if _EMPTY_LIST.match(line) and content_lines[-1][1].lstrip().startswith(b"-"):
            return f"Remove the [] from line {line_number} to list items below it."
    return "Check quotes, brackets and indentation (spaces, not tabs)."


class Document:
    """A parsed YAML file. A syntax error raises ConfigError; other errors are collected in `problems`."""

    def __init__(self, path: Path, content: bytes, parse_scalar: ScalarParser = parse_json_scalar) -> None:
        self.path = path
        self.problems: list[Problem] = []
        self._parse_scalar = parse_scalar
        self._value_count = 0
        try:
            root = yaml.compose(content, _Composer)
            if root is None:
                raise ConfigError(Problem(path, 1, "the file is empty. Restore its contents."))
            self.root: yaml.Node = root
            self.data: Any = self._convert_node(root, 0)
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else None
            cause = ", ".join(filter(None, (error.context, error.problem)))
            advice = _suggest_syntax_fix(cause, content.splitlines()[:line])
            raise ConfigError(Problem(path, line, f"not valid YAML: {cause}. {advice}")) from None
        except yaml.reader.ReaderError as error:
            line = content.count(b"\n", 0, error.position) + 1
            raise ConfigError(Problem(path, line, f"{error.reason}. Save it as plain UTF-8 text.")) from None

    def get_line_number(self, location: Location) -> int:
        """Return the line number of `location`, or of its nearest ancestor that exists."""
        return int(self._find_nodes(location)[0].start_mark.line) + 1

    def list_item_line_numbers(self, location: Location) -> list[int]:
        """Return the line number of each item of the list at `location`."""
        node = self._find_nodes(location)[1]
        return (
            [item.start_mark.line + 1 for item in node.value] if isinstance(node, yaml.SequenceNode) else []
        )

    def is_quoted(self, location: Location) -> bool:
        """Return False only if the value at `location` is known to be a plain scalar."""
        node = self._find_nodes(location)[1]
        return not isinstance(node, yaml.ScalarNode) or bool(node.style)

    def _find_nodes(self, location: Location) -> tuple[yaml.Node, yaml.Node]:
        """Return the key and the value at `location`. A list item is its own key."""
        node = key_node = self.root
        for segment in location:
            if isinstance(node, yaml.MappingNode):
                key_node, node = next(
                    (pair for pair in node.value if pair[0].value == segment), (key_node, node)
                )
            elif (
                isinstance(node, yaml.SequenceNode) and isinstance(segment, int) and segment < len(node.value)
            ):
                key_node = node = node.value[segment]
        return key_node, node

    def report_problem(self, location: Location, message: str) -> None:
        self.problems.append(self.create_problem(location, message))

    def create_problem(self, location: Location, message: str) -> Problem:
        name = "".join(f"[{segment}]" if isinstance(segment, int) else f".{segment}" for segment in location)
        return Problem(
            self.path, self.get_line_number(location), f"{name[1:]}: {message}" if name else message
        )

    def _convert_node(self, node: yaml.Node, depth: int) -> Any:
        self._value_count += 1
        if depth > MAX_DEPTH or self._value_count > MAX_VALUES:
            raise _create_yaml_error(
                node, f"aliases expand beyond {MAX_DEPTH} levels or {MAX_VALUES:,} values"
            )
        if isinstance(node, yaml.ScalarNode):
            try:
                return self._parse_scalar(node.value, not node.style)
            except ValueError as error:
                self.problems.append(Problem(self.path, node.start_mark.line + 1, str(error)))
                return node.value
        if isinstance(node, yaml.SequenceNode):
            return [self._convert_node(item, depth + 1) for item in node.value]
        return self._convert_mapping(node, depth)

    def _convert_mapping(self, node: yaml.Node, depth: int) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise _create_yaml_error(key, "a key must be text")
            if key.value in mapping:
                message = f"{key.value!r} appears twice. Keep one, or make the second a new list item."
                self.problems.append(Problem(self.path, key.start_mark.line + 1, message))
            mapping[key.value] = self._convert_node(value, depth + 1)
        if "<<" in mapping and any(key.value == "<<" and not key.style for key, _ in node.value):
            merge_value = mapping.pop("<<")
            for defaults in merge_value if isinstance(merge_value, list) else [merge_value]:
                if not isinstance(defaults, dict):
                    raise _create_yaml_error(node, "'<<' merges mappings only")
                mapping = defaults | mapping
        return mapping

"""Edits YAML by replacing ranges of its text, which preserves comments, key order and a BOM.

Round-trip YAML libraries are slow, rewrap text, and drop the comment that follows a removed key. Here each
edit is also applied to a copy of the data. The new text is accepted only if it parses to exactly that copy,
so neither an unusual layout nor a malicious value can change anything else.
"""

import re
from typing import Any, NamedTuple

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from gateway.common.document import Document, ScalarParser
from gateway.common.errors import ConfigError, Problem

_BOM = "\ufeff"
_REST_OF_LINE = re.compile(r"[^\r\n]*")
_KEEPS_BLANK_LINES = re.compile(r"([&!]\S*\s+)*[|>]\d?\+")


class TextEdit(NamedTuple):
    start: int
    end: int
    replacement: str


class Alias(ScalarNode):
    """A node with the position of a `*name` alias. The parser gives only the anchor's node, `target`."""

    target: Node


class YamlEditor:
    """The base class of an editor for one file format. An unsupported edit raises ConfigError."""

    def __init__(self, document: Document, content: bytes) -> None:
        self._path = document.path
        try:
            text = content.decode()
        except UnicodeDecodeError:
            raise self._create_error("this is not UTF-8 text. Save it as UTF-8.") from None
        if not isinstance(document.root, MappingNode):
            raise self._create_error("write a mapping of keys to values here.")
        self._bom = _BOM if text.startswith(_BOM) else ""
        self._text = text.removeprefix(_BOM)  # The parser's indexes exclude the BOM.
        self._root = document.root
        self._data: dict[str, Any] = dict(document.data)
        self._edits: list[TextEdit] = []
        self._aliases = self._insert_alias_nodes() if "&" in text and "*" in text else []

    def _insert_text(self, position: int, text: str) -> None:
        self._edits.append(TextEdit(position, position, text))

    def _apply_edits(self) -> str:
        pieces, position = [self._bom], 0
        for edit in sorted(self._edits, key=lambda edit: edit.start):
            pieces += [self._text[position : edit.start], edit.replacement]
            position = max(position, edit.end)
        return "".join([*pieces, self._text[position:]])

    def _parse_and_verify(self, content: bytes, parse_scalar: ScalarParser) -> Document:
        error = self._create_error(
            "this layout cannot be edited without changing something else. Edit it by hand."
        )
        try:
            document = Document(self._path, content, parse_scalar)
        except ConfigError:
            raise error from None
        if document.data != self._data:
            raise error
        return document

    def _create_error(self, message: str) -> ConfigError:
        return ConfigError(Problem(self._path, None, message))

    def _find_content_end(self, node: Node) -> int:
        """Return the index after the last character of `node`. Its end mark includes what follows a block."""
        node = find_last_leaf(node)
        text = self._text[get_start_index(node) : get_end_index(node)]
        if self._keeps_blank_lines(node):
            return get_start_index(node) + len(text.rstrip(" ").removesuffix("\n").removesuffix("\r"))
        return get_start_index(node) + len(text.rstrip())

    def _keeps_blank_lines(self, node: Node) -> bool:
        """Return whether `node` is a `|+` or `>+` block scalar, which includes its trailing blank lines."""
        return bool(_KEEPS_BLANK_LINES.match(self._text, get_start_index(node), get_end_index(node)))

    def _find_line_end(self, position: int) -> int:
        return self._skip_pattern(_REST_OF_LINE, position)

    def _skip_pattern(self, pattern: re.Pattern[str], position: int) -> int:
        match = pattern.match(self._text, position)
        return match.end() if match else position

    def _insert_alias_nodes(self) -> list[Alias]:
        events = (e for e in yaml.parse(self._text, yaml.CBaseLoader) if isinstance(e, yaml.AliasEvent))
        visited: set[Node] = set()
        aliases: list[Alias] = []

        def visit_node(node: Node) -> Node:
            if node in visited:
                event: Any = next(events)
                aliases.append(Alias("", "", event.start_mark, event.end_mark))
                aliases[-1].target = node
                return aliases[-1]
            visited.add(node)
            if isinstance(node, MappingNode):
                node.value = [(visit_node(key), visit_node(value)) for key, value in node.value]
            elif isinstance(node, SequenceNode):
                node.value = [visit_node(item) for item in node.value]
            return node

        visit_node(self._root)
        return aliases


def get_start_index(node: Node) -> int:
    return int(node.start_mark.index)


def get_end_index(node: Node) -> int:
    return int(node.end_mark.index)


def find_last_leaf(node: Node) -> Node:
    """Return the scalar or flow collection with which `node` ends."""
    while not isinstance(node, ScalarNode) and not getattr(node, "flow_style", False):
        node = node.value[-1][1] if isinstance(node, MappingNode) else node.value[-1]
    return node


def find_pair(mapping: MappingNode, name: str) -> tuple[Node, Node] | None:
    return next((pair for pair in reversed(mapping.value) if pair[0].value == name), None)

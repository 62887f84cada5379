"""Edit a catalog in place, rewriting only the lines of changed keys and preserving their comments."""

import re
import textwrap
from collections.abc import Callable, Iterator
from pathlib import Path

from yaml import MappingNode, Node, ScalarNode, SequenceNode

from gateway.common.document import Document, parse_json_scalar
from gateway.common.errors import ConfigError
from gateway.common.yaml_editor import TextEdit, YamlEditor, find_pair, get_end_index, get_start_index
from gateway.openapi.output import dump_yaml
from gateway.openapi.source import Json, UnsupportedError

_COMMENT = re.compile(r"#.*")


class CatalogEditor(YamlEditor):
    """Collects edits to a catalog. The constructor raises ConfigError unless `tools` is a block list."""

    def __init__(self, path: Path, content: bytes) -> None:
        self._newline = b"\r\n" if b"\r\n" in content else b"\n"
        self._content = content.replace(b"\r\n", b"\n").removesuffix(b"\n") + b"\n"
        self.document = Document(path, self._content)
        if self.document.problems:
            raise ConfigError(*self.document.problems)
        super().__init__(self.document, self._content)
        _, tools = find_pair(self._root, "tools") or (None, None)
        if not isinstance(tools, SequenceNode) or tools.flow_style:
            raise self._create_error("write `tools:` as a list with a dash before each tool, to allow edits.")
        self._tools_node = tools
        self._data["tools"] = list(self._data["tools"])

    def replace_tool(self, index: int, entry: Json) -> None:
        """Replace the tool at `index` with `entry`.

        Raise UnsupportedError, with no edit recorded, if the change involves a YAML anchor or merge key.
        """
        node = self._tools_node.value[index]
        if _is_block_mapping(node):
            self._edits += list(self._iter_mapping_edits(node, self._data["tools"][index], entry))
        else:
            text = textwrap.indent(dump_yaml(entry), " " * node.start_mark.column).strip()
            self._edits.append(self._rewrite_pair(node, node, text))
        self._data["tools"][index] = entry

    def append_tool(self, entry: Json, rendered_entry: str) -> None:
        """Append `entry`. `rendered_entry` is its YAML as a list item, including comments."""
        end = self._find_line_end(self._find_content_end(self._tools_node))
        indent = " " * self._tools_node.start_mark.column
        self._insert_text(end, "\n\n" + textwrap.indent(textwrap.dedent(rendered_entry), indent).rstrip())
        self._data["tools"].append(entry)

    def render(self, edit_comments: Callable[[str], str]) -> bytes:
        """Return the edited file. Raise ConfigError unless it parses to exactly the intended data."""
        content = edit_comments(self._apply_edits()).encode()
        if content != self._content:
            self._parse_and_verify(content, parse_json_scalar)
        return content.replace(b"\n", self._newline)

    def _iter_mapping_edits(self, node: MappingNode, old: Json, new: Json) -> Iterator[TextEdit]:
        self._reject_anchor(node)
        indent = " " * node.value[0][0].start_mark.column
        pair_nodes = {key.value: (key, value) for key, value in node.value}
        if old.keys() - new.keys() - pair_nodes.keys():
            raise UnsupportedError("a key that would be removed is inherited through a YAML merge key")
        for name, (key, value) in pair_nodes.items():
            if name not in old or (name in new and old[name] == new[name]):
                continue
            if name not in new:
                yield self._rewrite_pair(key, value, "")
            elif _is_block_mapping(value) and isinstance(new[name], dict) and new[name]:
                yield from self._iter_mapping_edits(value, old[name], new[name])
            else:
                pair = dump_yaml({name: new[name]}, compact=getattr(value, "flow_style", False))
                yield self._rewrite_pair(key, value, textwrap.indent(pair, indent).strip())
        changed_names = [name for name in new if new[name] != old.get(name, ...)]
        if added := {name: new[name] for name in changed_names if name not in pair_nodes}:
            end = self._find_line_end(self._find_content_end(node))
            yield TextEdit(end, end, "\n" + textwrap.indent(dump_yaml(added), indent).rstrip())

    def _rewrite_pair(self, key: Node, value: Node, text: str) -> TextEdit:
        """Return an edit that replaces `key` and `value` with `text`, and moves their comments above it."""
        start, end = get_start_index(key), self._find_line_end(self._find_content_end(value))
        comments, position = [], start
        for node in _iter_nodes(key) if key is value else _iter_nodes(key, value):
            self._reject_anchor(node)
            if isinstance(node, ScalarNode):
                scalar_start = get_start_index(node)
                # A block scalar's header line can have a comment.
                gap_end = self._find_line_end(scalar_start) if node.style in ("|", ">") else scalar_start
                comments += _COMMENT.findall(self._text, position, gap_end)
                position = get_end_index(node)
        comments += _COMMENT.findall(self._text, position, end)
        lines = [*comments, text] if text else comments
        line_start = self._text.rfind("\n", 0, start)
        if not lines and not self._text[line_start:start].strip():
            return TextEdit(line_start, end, "")
        return TextEdit(start, end, f"\n{' ' * key.start_mark.column}".join(lines))

    def _reject_anchor(self, node: Node) -> None:
        if self._text.startswith("&", get_start_index(node)):
            raise UnsupportedError("the change is under a YAML anchor, which other tools may share")


def _iter_nodes(*parents: Node) -> Iterator[Node]:
    """Yield `parents` and their descendants in document order."""
    for node in parents:
        yield node
        for child in () if isinstance(node, ScalarNode) else node.value:
            yield from _iter_nodes(*child) if isinstance(child, tuple) else _iter_nodes(child)


def _is_block_mapping(node: Node) -> bool:
    return isinstance(node, MappingNode) and not node.flow_style

"""Edits the lists of a policy file in their existing YAML style, and preserves all other bytes."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from gateway.common.document import Document, parse_text_scalar
from gateway.common.yaml_editor import (
    Alias,
    TextEdit,
    YamlEditor,
    find_last_leaf,
    find_pair,
    get_end_index,
    get_start_index,
)

# Text that every YAML parser reads as a string when it is unquoted.
_PLAIN_STRING = re.compile(
    r"(?!(null|true|false|yes|no|y|n|on|off)$)[a-z]([ :]?[\w./@()-])*|\d+/[a-z]+", re.ASCII | re.IGNORECASE
)
# Text that YAML parsers read as a boolean or a timestamp when it is unquoted, and the keys of those types.
_TYPED_SCALAR = re.compile(r"true|false|\d{4}-\d\d-\d\d(T[\d:]{8}Z)?", re.ASCII | re.IGNORECASE)
_TYPED_KEYS = ("machine", "native", "expires", "decided_at")
_WHITESPACE_AND_COMMENTS = re.compile(r"(\s|#.*)*")
_ITEM_INDICATOR = re.compile(r" *-\s")
_BLANK_LINES = re.compile(r"(\r?\n *(?=\r?\n))*")


class PolicyEditor(YamlEditor):
    def __init__(self, document: Document, content: bytes) -> None:
        super().__init__(document, content)
        self._newline = "\r\n" if "\r\n" in self._text else "\n"
        self._appended_items: dict[str, list[Mapping[str, Any]]] = {}

    def get_mappings(self, section: str) -> dict[int, dict[str, Any]]:
        """Return the items of the list `section` that are mappings, by index."""
        return {index: item for index, item in enumerate(self._get_items(section)) if isinstance(item, dict)}

    def update_item(self, section: str, index: int, values: Mapping[str, Any]) -> None:
        """Set `values` in an item of `section`. A value of None removes its key."""
        items = self._data[section] = self._get_items(section)
        old_item = items[index]
        merged = {**old_item, **values}
        items[index] = {key: value for key, value in merged.items() if value is not None or key not in values}
        removed_keys = old_item.keys() - items[index].keys()
        node = self._get_section_nodes(section)[1].value[index]
        # A key that is inherited through `<<` cannot be removed, so the whole item is rewritten.
        if isinstance(node, Alias) or (removed_keys and find_pair(node, "<<")):
            text = _format_flow_yaml(items[index])
            self._replace_text(get_start_index(node), self._find_content_end(node), text)
            return
        self._remove_keys(node, removed_keys)
        for key, value in values.items():
            if value is not None and old_item.get(key) != value:
                self._set_key(node, key, value)

    def append_item(self, section: str, item: Mapping[str, Any]) -> None:
        self._data[section] = [*self._get_items(section), dict(item)]
        self._appended_items.setdefault(section, []).append(item)

    def _write_appended_items(self, section: str, items: Sequence[Mapping[str, Any]]) -> None:
        key, node = find_pair(self._root, section) or (None, None)
        if isinstance(node, SequenceNode) and node.value:
            self._extend_sequence(node, items)
        elif self._root.flow_style:
            self._set_key(self._root, section, items)
        else:
            indent = self._root.value[0][0].start_mark.column
            if key is None or node is None:
                self._add_line(self._find_content_end(self._root), indent, f"{section}:")
            elif "#" in self._text[get_start_index(node) : self._find_content_end(node)]:
                # The node is an empty flow sequence that contains a comment.
                position = self._text.index("[", get_start_index(node)) + 1
                self._insert_text(position, ", ".join(map(_format_flow_yaml, items)))
                return
            else:
                self._replace_text(get_end_index(key), self._find_content_end(node), ":")
            for item in items:
                self._add_block_item(self._find_content_end(node or self._root), indent + 2, item)

    def remove_items(self, section: str, indexes: Sequence[int]) -> None:
        if not indexes:
            return
        self._data[section] = [
            item for index, item in enumerate(self._get_items(section)) if index not in indexes
        ]
        key, node = self._get_section_nodes(section)
        for index in indexes:
            item = node.value[index]
            start, end = get_start_index(item), self._find_content_end(item)
            if not node.flow_style:
                kept_nodes = (node.value[other] for other in reversed(range(index)) if other not in indexes)
                preceding_node = next(kept_nodes, key)
                self._remove_lines(self._find_item_line_start(item), end, preceding_node)
            elif (comma := self._find_comma_after(end)) is not None:
                self._replace_text(len(self._text[:start].rstrip(" ")), end, "")
                self._replace_text(comma, comma + 1, "")
            else:
                self._replace_text(len(self._text[:start].removesuffix(", ")), end, "")
        if not (self._data[section] or node.flow_style):
            self._insert_text(self._text.index(":", get_end_index(key)) + 1, " []")

    def build_document(self) -> tuple[Document, bytes]:
        """Return the edited document and its content. Raises ConfigError if it does not parse as expected."""
        for section, items in self._appended_items.items():
            self._write_appended_items(section, items)
        self._quote_unterminated_block_scalar()
        self._edits += list(self._expand_edited_aliases())
        content = self._apply_edits().encode()
        return self._parse_and_verify(content, parse_text_scalar), content

    def _get_items(self, section: str) -> list[Any]:
        items = self._data.get(section) or []
        if not isinstance(items, list):
            raise self._create_error(f"{section}: write a list here.")
        return list(items)

    def _get_section_nodes(self, section: str) -> tuple[Node, SequenceNode]:
        key, node = find_pair(self._root, section) or (None, None)
        if key is None or not isinstance(node, SequenceNode):
            raise self._create_error(
                f"{section}: this list is defined by an alias or a merge key. Edit it by hand."
            )
        return key, node

    def _replace_text(self, start: int, end: int, text: str) -> None:
        self._edits.append(TextEdit(start, end, text))

    def _set_key(self, mapping: MappingNode, key: str, value: Any) -> None:
        text = _format_value(key, value)
        if pair := find_pair(mapping, key):
            self._replace_text(get_end_index(pair[0]), self._find_content_end(pair[1]), f": {text}")
        elif mapping.flow_style:
            self._insert_text(self._find_content_end(mapping.value[-1][1]), f", {key}: {text}")
        else:
            indent = mapping.value[0][0].start_mark.column
            self._add_line(self._find_content_end(mapping), indent, f"{key}: {text}")

    def _remove_keys(self, mapping: MappingNode, keys: Collection[str]) -> None:
        last_kept_value = None
        for index, (key, value) in enumerate(mapping.value):
            if key.value not in keys:
                last_kept_value = value
            elif last_kept_value is None:  # Move the next key up to the dash or the opening brace.
                self._replace_text(get_start_index(key), get_start_index(mapping.value[index + 1][0]), "")
            elif mapping.flow_style:
                start = self._find_content_end(mapping.value[index - 1][1])
                self._replace_text(start, self._find_content_end(value), "")
            else:
                line_start = get_start_index(key) - key.start_mark.column
                self._remove_lines(line_start, self._find_content_end(value), last_kept_value)

    def _remove_lines(self, line_start: int, end: int, preceding_node: Node) -> None:
        """Remove the lines from `line_start` through the one that contains the index `end`."""
        end = self._find_line_end(end)
        # Blank lines after the removed ones would become part of a preceding `|+` or `>+` scalar.
        if self._keeps_blank_lines(find_last_leaf(preceding_node)):
            end = self._skip_pattern(_BLANK_LINES, end)
        self._replace_text(len(self._text[:line_start].removesuffix("\n").removesuffix("\r")), end, "")

    def _quote_unterminated_block_scalar(self) -> None:
        """Rewrite a final block scalar that lacks a newline, since an appended line would add one to it."""
        leaf, end = find_last_leaf(self._root), len(self._text)
        is_block_scalar = getattr(leaf, "style", None) in ("|", ">")
        is_unterminated = is_block_scalar and get_end_index(leaf) == end == self._find_content_end(leaf)
        if is_unterminated and any(edit.start == end for edit in self._edits) and not self._is_replaced(leaf):
            self._replace_text(get_start_index(leaf), end, _format_flow_yaml(leaf))

    def _extend_sequence(self, sequence: SequenceNode, new_items: Sequence[Mapping[str, Any]]) -> None:
        """Append `new_items` in the style of the last item of `sequence`."""
        last_item = sequence.value[-1]
        end = self._find_content_end(last_item)
        if not sequence.flow_style:
            line_start = self._find_item_line_start(last_item)
            indent = self._text.index("-", line_start) - line_start
            for item in new_items:
                if getattr(last_item, "flow_style", False):
                    self._add_line(end, indent, f"- {_format_flow_yaml(item)}")
                else:
                    self._add_block_item(end, indent, item)
        elif self._find_line_end(end) >= get_end_index(sequence):
            self._insert_text(end, "".join(f", {_format_flow_yaml(item)}" for item in new_items))
        else:
            has_comma = self._find_comma_after(end) is not None
            self._insert_text(end, "" if has_comma else ",")
            for item in new_items:
                comma = "," if has_comma or item is not new_items[-1] else ""
                self._add_line(end, last_item.start_mark.column, _format_flow_yaml(item) + comma)

    def _add_block_item(self, position: int, indent: int, item: Mapping[str, Any]) -> None:
        for index, (key, value) in enumerate(item.items()):
            self._add_line(position, indent, f"{' ' if index else '-'} {key}: {_format_value(key, value)}")

    def _add_line(self, position: int, indent: int, line: str) -> None:
        """Insert `line` below the line that contains `position`, which keeps its trailing comment."""
        self._insert_text(self._find_line_end(position), f"{self._newline}{' ' * indent}{line}")

    def _find_comma_after(self, position: int) -> int | None:
        position = self._skip_pattern(_WHITESPACE_AND_COMMENTS, position)
        return position if self._text.startswith(",", position) else None

    def _find_item_line_start(self, item: Node) -> int:
        """Return the start index of the line that has the dash of `item`, in a block sequence."""
        line_start = self._text.rfind("\n", 0, get_start_index(item)) + 1
        while line_start and not _ITEM_INDICATOR.match(self._text, line_start):
            line_start = self._text.rfind("\n", 0, line_start - 1) + 1
        return line_start

    def _expand_edited_aliases(self) -> Iterator[TextEdit]:
        """Replace each alias of an edited anchor with the old value, so that the edit does not affect it."""
        for alias in self._aliases:
            if not self._is_replaced(alias) and self._is_edited(alias.target):
                yield TextEdit(get_start_index(alias), get_end_index(alias), _format_flow_yaml(alias.target))

    def _is_replaced(self, node: Node) -> bool:
        return any(edit.start <= get_start_index(node) < edit.end for edit in self._edits)

    def _is_edited(self, node: Node) -> bool:
        end = self._find_content_end(node)
        if isinstance(node, MappingNode) and not node.flow_style:
            end = self._find_line_end(end) + 1  # A new key of a block mapping follows its last line.
        return any(edit.start < end and edit.end > get_start_index(node) for edit in self._edits)


def _format_value(key: object, value: Any) -> str:
    return _format_flow_yaml(value, is_typed=key in _TYPED_KEYS)


def _format_flow_yaml(value: Any, *, is_typed: bool = False) -> str:
    """Return data or a node as single-line YAML. With `is_typed`, a boolean or a timestamp is not quoted."""
    if isinstance(value, Alias):
        return _format_flow_yaml(value.target)
    if isinstance(value, ScalarNode):
        is_plain = not value.style
        return _format_flow_yaml(parse_text_scalar(value.value, is_plain), is_typed=is_plain)
    if isinstance(value, MappingNode | Mapping):
        pairs = value.value if isinstance(value, MappingNode) else value.items()
        # A merge key must be unquoted.
        texts = (
            (_format_flow_yaml(key).replace('"<<"', "<<"), _format_value(key, item)) for key, item in pairs
        )
        return "{" + ", ".join(map(": ".join, texts)) + "}"
    if isinstance(value, SequenceNode | list):
        items = value.value if isinstance(value, Node) else value
        return "[" + ", ".join(map(_format_flow_yaml, items)) + "]"
    if value is None:
        return "null"
    if _PLAIN_STRING.fullmatch(value) or (is_typed and _TYPED_SCALAR.fullmatch(value)):
        return str(value)
    return yaml.safe_dump(value, default_style='"', allow_unicode=value.isprintable(), width=1 << 30).strip()

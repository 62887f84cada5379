"""The command's options, which select operations and assign their scopes."""

import re
from collections.abc import Iterator, Sequence
from typing import Self

from gateway.common.errors import suggest_choice
from gateway.common.model import Model
from gateway.openapi.operations import Operation, SelectorKind
from gateway.openapi.source import OpenApiDocument

_SCOPE_RULE = re.compile(r"(tag|path):([^=]+)=(.+)")


class ImportOptions(Model):
    """Saved in the import record, so that --update need not repeat them. Field names are stored keys."""

    writes: bool = False
    tag: tuple[str, ...] = ()
    path: tuple[str, ...] = ()
    operation: tuple[str, ...] = ()
    scope: tuple[str, ...] = ()
    write_scope: tuple[str, ...] = ()
    allow_header: tuple[str, ...] = ()
    fixed_header: tuple[str, ...] = ()
    read_only: tuple[str, ...] = ()

    def apply_defaults(self, defaults: Self) -> Self:
        """Return these options with unset values from `defaults`. Selectors are inherited as a group."""
        cleared_selectors = {"tag": (), "path": (), "operation": ()} if self.selectors else {}
        return defaults.model_copy(update=cleared_selectors | {key: value for key, value in self if value})

    @property
    def selectors(self) -> list[tuple[SelectorKind, str]]:
        kinds: tuple[SelectorKind, ...] = ("tag", "path", "operation")
        return [(kind, pattern) for kind in kinds for pattern in getattr(self, kind)]

    def check_patterns(
        self, source: OpenApiDocument, operations: Sequence[Operation], add_patterns: Sequence[str]
    ) -> None:
        """Raise ConfigError for a malformed scope rule, or for a pattern that matches no operation."""
        checks = [(f"--{kind}", kind, pattern) for kind, pattern in self.selectors]
        checks += [("--read-only", "operation", pattern) for pattern in self.read_only]
        checks += [("--add", "operation", pattern) for pattern in add_patterns]
        for option, values in (("--scope", self.scope), ("--write-scope", self.write_scope)):
            for value in _select_default_scopes(values):
                if "=" in value or value.startswith("path:/"):
                    raise source.create_error(f"{option} {value!r}: write tag:TAG=SCOPE or path:PATH=SCOPE.")
            checks += [(f"{option} {kind}", kind, pattern) for kind, pattern, _ in _parse_scope_rules(values)]
        for option, kind, pattern in checks:
            if not any(each.matches(kind, pattern) for each in operations):
                choices = (value for each in operations for value in each.list_selector_values(kind))
                advice = suggest_choice(pattern, choices)
                raise source.create_error(f"{option} {pattern!r} matches nothing. {advice}")

    def is_selected(self, operation: Operation) -> bool:
        return any(operation.matches(*selector) for selector in self.selectors)

    def resolve_scopes(self, operation: Operation, documented_scopes: list[str]) -> list[str]:
        """Return the scopes that `operation` requires, from the options and the document. May be empty."""
        rule_scopes = _find_rule_scopes(self.scope, operation)
        if operation.method == "GET":
            scopes = rule_scopes or documented_scopes or _select_default_scopes(self.scope)
        else:
            # A --scope rule never replaces a write's own scope. Otherwise a read-only token could write.
            write_scopes = documented_scopes or _select_default_scopes(self.write_scope)
            scopes = (
                _find_rule_scopes(self.write_scope, operation)
                or [*rule_scopes, *write_scopes]
                or _select_default_scopes(self.scope)
            )
        return list(dict.fromkeys(scopes))


def _parse_scope_rules(values: Sequence[str]) -> Iterator[tuple[SelectorKind, str, str]]:
    for rule in filter(None, map(_SCOPE_RULE.fullmatch, values)):
        yield "tag" if rule[1] == "tag" else "path", rule[2], rule[3]


def _select_default_scopes(values: Sequence[str]) -> list[str]:
    return [value for value in values if not _SCOPE_RULE.fullmatch(value)]


def _find_rule_scopes(values: Sequence[str], operation: Operation) -> list[str]:
    return [scope for kind, pattern, scope in _parse_scope_rules(values) if operation.matches(kind, pattern)]

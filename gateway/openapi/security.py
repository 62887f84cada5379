"""Detect credential parameters, which must not become arguments, and the API keys to configure."""

import re
from collections import Counter
from collections.abc import Iterable
from functools import partial
from typing import Any

from gateway.openapi.operations import Operation
from gateway.openapi.source import OpenApiDocument, as_dict, as_list
from gateway.openapi.text import to_snake_case

_CREDENTIAL_NAME = re.compile(
    r"(api|app|access|auth|oauth|bearer|private|session|subscription)_?(key|token|secret)"
    r"|client_secret|password|jwt|sudo"
)
_CREDENTIAL_HEADER = re.compile(r"(x_)?((api|access|auth)_?)?(key|token)")
_MAX_REQUIRED_SCOPES = 10  # A longer OAuth list stands for "any token", so it names no scope.
_AMBIGUOUS_NAMES = ("token", "key", "secret", "auth")
_CREDENTIAL_DESCRIPTION = re.compile(
    r"\b(o?auth(enti|ori|\b)|api (key|token)|access token|credential)", re.IGNORECASE
)


class SecuritySchemes:
    def __init__(self, source: OpenApiDocument) -> None:
        self._source, root = source, source.root
        declared = root.get("securityDefinitions") or as_dict(root.get("components")).get("securitySchemes")
        nodes = source.resolve_or_ignore(declared)
        self._schemes = {name: source.resolve_or_ignore(node) for name, node in nodes.items()}
        self._api_keys = {
            (str(each.get("in")).lower(), str(each.get("name")).lower()) for each in self._schemes.values()
        }

    def is_credential(self, location: str, name: str, description: object) -> bool:
        """Return whether a parameter is a declared API key, or is named or described as a credential."""
        if (location, name.lower()) in self._api_keys:
            return True
        snake_name = to_snake_case(name)
        if location == "query" and _CREDENTIAL_NAME.fullmatch(snake_name):
            return True
        is_token_header = location == "header" and bool(_CREDENTIAL_HEADER.fullmatch(snake_name))
        is_ambiguous = is_token_header or (location != "path" and snake_name in _AMBIGUOUS_NAMES)
        return is_ambiguous and bool(_CREDENTIAL_DESCRIPTION.search(str(description)))

    def find_scopes(self, operation: Operation) -> list[str]:
        """Return the scopes of the first security requirement that has any. Requirements are alternatives."""
        for requirement in as_list(operation.spec["security"]):
            scopes = []
            for scheme, values in as_dict(requirement).items():
                names = [str(value) for value in as_list(values)]
                # Outside OAuth the list names roles, of which one suffices.
                has_roles = names and self._schemes.get(scheme, {}).get("type") in ("http", "apiKey")
                scopes += [min(names, key=partial(_rank_role, operation.method))] if has_roles else names
            if 0 < len(scopes) <= _MAX_REQUIRED_SCOPES:
                return scopes
        return []

    def find_api_keys(self, operations: Iterable[Operation]) -> list[tuple[str, str]]:
        """Return (location, name) for each key of the most common requirement, or [] if it needs none."""
        counts: Counter[tuple[tuple[str, str], ...]] = Counter()
        for operation in operations:
            alternatives = map(self._get_required_keys, filter(None, as_list(operation.spec["security"])))
            headers = tuple(
                ("header", str(each.get("name")))
                for each in map(self._source.resolve, operation.spec["parameters"])
                if (each.get("in"), each.get("required")) == ("header", True)
                and self.is_credential("header", str(each.get("name")), each.get("description"))
            )
            counts[min(alternatives, key=_rank_api_keys, default=()) or headers] += 1
        return list(max(counts, key=counts.__getitem__, default=()))

    def _get_required_keys(self, requirement: Any) -> tuple[tuple[str, str], ...]:
        keys = []
        for scheme in (self._schemes.get(name, {}) for name in as_dict(requirement)):
            if scheme.get("type") == "apiKey":
                keys.append((str(scheme.get("in")).lower(), str(scheme.get("name"))))
            elif "basic" in (scheme.get("type"), str(scheme.get("scheme")).lower()):
                keys.append(("header", "Authorization"))
        return tuple(keys)


def _rank_role(method: str, role: str) -> tuple[bool, ...]:
    """Return a sort key that prefers the least privilege, but for a write never a reader's role."""
    is_read, is_write, is_admin = (
        bool(re.search(f"(^|_)({words})", to_snake_case(role)))
        for words in ("read|view", "write|edit", "admin|owner|manage")
    )
    is_read_only = is_read and not is_write
    return (is_admin, is_write, not is_read) if method == "GET" else (is_read_only, is_admin, not is_write)


def _rank_api_keys(keys: tuple[tuple[str, str], ...]) -> tuple[bool, bool]:
    """Return a sort key that prefers no keys, then header keys, then keys that the gateway cannot send."""
    return any(location != "header" for location, _ in keys), bool(keys)

"""The models of query strings and request bodies.

An unknown key, a null and an empty list are refused: an unset variable must not widen a change.
"""

import re
from datetime import date
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, create_model

from gateway.approvals.connector_row import ConnectorState
from gateway.approvals.terms import LIFTABLE_KEYS, MAX_TEXT_LENGTH
from gateway.approvals.usage import Dimension
from gateway.approvals.workspace_service import MAX_NOTE_LENGTH
from gateway.auth.caller import MAX_ID_LENGTH
from gateway.common.model import Model
from gateway.policy.restrictions import RESTRICTION_FIELDS

MAX_PAGE_SIZE = 1000


def _require_format(pattern: str, description: str) -> BeforeValidator:
    """Refuse the other spellings that pydantic accepts, such as `off` for a boolean or `0` for a date."""

    def validate_format(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise ValueError(f"write {description}")
        return text

    return BeforeValidator(validate_format)


def _declare_key(description: str) -> Any:
    """Declare an optional key that cannot be null. Read it with `exclude_unset`."""
    return Field(default_factory=lambda: None, description=description)


Id = Annotated[str, Field(min_length=1, max_length=MAX_ID_LENGTH)]
Text = Annotated[str, Field(min_length=1, max_length=MAX_TEXT_LENGTH)]
Texts = Annotated[list[Text], Field(min_length=1)]
Day = Annotated[date, _require_format(r"\d{4}-\d\d-\d\d", "a UTC day as YYYY-MM-DD")]


class NoQuery(Model):
    pass


class PageQuery(Model):
    limit: Annotated[int, Field(ge=1, le=MAX_PAGE_SIZE), _require_format(r"\d+", "a whole number")] = 100
    cursor: str = _declare_key("The `next_cursor` of the previous page.")


class ConnectorsQuery(PageQuery):
    state: ConnectorState = _declare_key("Only connectors in this state.")
    search: Text = _declare_key("Only ids, names and redirect URIs that have these words.")


class ApplicationsQuery(PageQuery):
    connector: Id = _declare_key("Only this connector.")


class HistoryQuery(ApplicationsQuery):
    workspace: Id = _declare_key("Only changes that name this workspace.")


class DaysQuery(PageQuery):
    since: Day = _declare_key("The first UTC day.")
    until: Day = _declare_key("The last UTC day. The default is today.")


class UsageParameters(DaysQuery, ApplicationsQuery):
    workspace: Id = _declare_key("Only this workspace.")
    group_by: Annotated[
        list[Dimension], Field(min_length=1), BeforeValidator(lambda text: text.split(","))
    ] = _declare_key("The default is `connector`.")


class AuthorQuery(Model):
    by: Annotated[str, Field(min_length=1, max_length=100)] = _declare_key(
        "A person's name, which is recorded as unverified after the token's."
    )


class ChangeQuery(AuthorQuery):
    dry_run: Annotated[bool, _require_format("true|false", "true or false")] = False


class WorkspaceDenialBody(Model):
    note: Annotated[str, Field(min_length=1, max_length=MAX_NOTE_LENGTH)] = _declare_key("Internal.")


class _ChangeBody(Model):
    include: Texts = _declare_key("The other connectors whose access may change too.")


class _TextsBody(_ChangeBody):
    name: Text = _declare_key("Your name for the connector.")
    note: Text = _declare_key("Internal.")
    message: Text = _declare_key("Shown to the connector.")


class _NarrowedBody(_ChangeBody):
    only_workspaces: Texts = _declare_key("Only for these workspaces.")
    only_subjects: Texts = _declare_key("Only for these users.")


class _TestsBody(_ChangeBody):
    update_tests: bool = _declare_key("Rewrite the connector's policy tests if they disagree.")


class DenyBody(_NarrowedBody, _TextsBody):
    unseen: bool = _declare_key("Succeed even if a workspace or a user has never called.")


class ResetBody(_NarrowedBody, _TestsBody):
    pass


class _ApproveOptions(_TestsBody, _TextsBody):
    machine: bool = _declare_key("Whether to cover tokens without a user.")
    native: bool = _declare_key("Accept loopback URIs and private schemes, which any local program can use.")
    application: Text = _declare_key("An application's `revision`. Its scopes are the default.")
    lift: Annotated[list[Literal[LIFTABLE_KEYS]], Field(min_length=1)] = _declare_key(  # type: ignore[valid-type]
        "The terms to remove. The others stay unless they are given."
    )


_RESTRICTION_KEYS: dict[str, Any] = {
    name: (Texts if field.value_type.is_list else Text, _declare_key(field.help))
    for name, field in RESTRICTION_FIELDS.items()
}
ApproveBody: type[Model] = create_model("ApproveBody", __base__=_ApproveOptions, **_RESTRICTION_KEYS)

"""The result of a submitted form, kept in the state store for the redirect's target page.

The target URL contains the result's id, so a reload does not resubmit the form, and each tab gets its own
result.
"""

import secrets
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from typing import Literal

import msgspec
from aiohttp import web

from gateway.admin.console.context import Context, redirect_to
from gateway.admin.console.forms import Submission
from gateway.admin.console.signing import derive_console_secret, sign_payload, verify_payload
from gateway.approvals import formatters
from gateway.approvals.errors import EditError, ReadOnlyError, StaleChangeError
from gateway.approvals.result import ChangeResult, ChangeStatus
from gateway.state.store import StateError

RESULT_TTL_SECONDS = 3600

ResultKind = Literal[
    "in_force",
    "saved",
    "warning",
    "unconfirmed",
    "unseen",
    "unsaved",
    "read_only",
    "stale",
    "refused",
    "review",
    "already_confirmed",
]

_KIND_BY_ERROR: dict[type[EditError], ResultKind] = {ReadOnlyError: "read_only", StaleChangeError: "stale"}


@dataclass(frozen=True)
class Result:
    kind: ResultKind
    url: str
    """The page that shows it."""
    headline: str = ""
    lines: list[str] = field(default_factory=list)
    command: str = ""
    """If the policy file is read-only, `command` or `patch` applies the edit in its checkout."""
    patch: str = ""
    submission: Submission | None = None
    """A form that was refused or is to be reviewed, with which its page is repopulated."""
    at: float = field(default_factory=time.time)

    @property
    def is_refusal(self) -> bool:
        return self.kind in ("refused", *_KIND_BY_ERROR.values())


def convert_change_result(change_result: ChangeResult, url: str) -> Result:
    change, status = change_result.change, change_result.status
    problems = change_result.plan.problems if change_result.plan else ()
    lines = list(change_result.warnings)
    rows = change_result.rows if status is ChangeStatus.IN_FORCE else ()
    for target, row in zip(change_result.targets, rows, strict=False):
        if change.action == "deny" and change.is_narrowed:
            lines.append(formatters.format_narrowed_denial(target, change))
        else:
            subject = row.label if target.is_whole else ", ".join(map(str, target.selectors))
            lines += [f"{subject} {formatters.format_decision(row.decision)}", *row.exceptions[:3]]
    lines += change_result.notes
    if problems:
        lines += ["The edit is saved, but the gateway rejects the file:", *map(str, problems[:10])]
    if save_error := change_result.save_error:
        lines += [str(save_error), *save_error.details]
    kind: ResultKind
    if status is ChangeStatus.IN_FORCE:
        kind = "unsaved" if save_error else "warning" if change_result.warnings or problems else "in_force"
    else:
        kind = "unseen" if status is ChangeStatus.UNSEEN else "unconfirmed"
    return Result(kind, url, change_result.headline, lines, *_get_command_and_patch(save_error))


def convert_edit_error(error: EditError, url: str, submission: Submission | None) -> Result:
    kind = _KIND_BY_ERROR.get(type(error), "refused")
    return Result(kind, url, str(error), error.details, *_get_command_and_patch(error), submission)


def _get_command_and_patch(error: EditError | None) -> tuple[str, str]:
    return (error.command, error.patch) if isinstance(error, ReadOnlyError) else ("", "")


async def save_result(context: Context, result_id: str, result: Result, ttl_seconds: float) -> None:
    """Raises StateError."""
    # Signed, so that write access to the store is not enough to show an approver a forged `command`.
    signed_result = sign_payload(
        derive_console_secret(context.admin), "result", ttl_seconds, **asdict(result)
    )
    await context.store.notices.add(result_id, signed_result, ttl_seconds)


async def find_result(context: Context, result_id: str) -> Result | None:
    """Return the result with this id, if it is stored and validly signed. Raises StateError."""
    signed_result = await context.store.notices.get(result_id) or ""
    payload = verify_payload(derive_console_secret(context.admin), "result", signed_result)
    return msgspec.convert(payload, Result) if payload and "url" in payload else None


async def save_confirmation(context: Context, review_id: str, url: str) -> None:
    """Record that the review's change was applied, and that `url` shows it."""
    headline = "You have already confirmed this change. This page shows the current state."
    with suppress(StateError):  # The change's own result must still be shown.
        result = Result("already_confirmed", url, headline)
        await save_result(context, f"confirmed:{review_id}", result, RESULT_TTL_SECONDS)


async def find_confirmation(context: Context, review_id: str) -> Result | None:
    return await context.try_read_store(find_result(context, f"confirmed:{review_id}")) if review_id else None


async def redirect_with_result(context: Context, result: Result) -> web.Response:
    result_id = secrets.token_urlsafe(9)
    try:
        await save_result(context, result_id, result, RESULT_TTL_SECONDS)
    except StateError:
        if result.kind == "review":
            raise
        # The change may have been applied, so render its result without a redirect.
        return await context.render_page("result", result=result)
    return redirect_to(f"{result.url}{'&' if '?' in result.url else '?'}result={result_id}")


async def load_result(context: Context) -> Result | None:
    """Return the result whose id is in the `result` query parameter."""
    result_id = context.query.get("result")
    result = await find_result(context, result_id) if result_id else None
    if result_id and result and not (result.is_refusal or result.submission or result.patch):
        # Show it only once, because the access that it reports may be stale when the page is reloaded.
        await context.store.notices.pop(result_id)
    return result

"""The applications on a connector's page, and the handler of their forms."""

from collections.abc import Sequence

from aiohttp import web

from gateway.admin.console import forms, results
from gateway.admin.console.changes import build_form_page_url
from gateway.admin.console.context import Context, Form
from gateway.admin.console.idempotency import submit_and_redirect
from gateway.approvals.application_review import ApplicationReview, select_default_review
from gateway.approvals.application_service import ApplicationService
from gateway.approvals.connector_row import ConnectorRow
from gateway.approvals.errors import EditError

FORM_NAMES = ("request-changes", "delete-contact", "delete-application")


def select_reviews(
    context: Context, row: ConnectorRow, reviews: Sequence[ApplicationReview]
) -> tuple[Sequence[ApplicationReview], ApplicationReview | None]:
    """Return the applications whose amendment stops an approval, and the one that prefills its form.

    The `application` query parameter selects one or `none`, so that a rival cannot keep stopping it.
    """
    if short_id := context.query.get("application"):
        selected = next((review for review in reviews if review.short_id == short_id), None)
    else:
        selected = select_default_review(row, reviews)
    checks_all = row.state == "pending" and short_id != "none"
    return [selected] if selected else reviews if checks_all else [], selected


async def handle_form(context: Context, form: Form) -> web.Response:
    return await submit_and_redirect(context, form, lambda: _submit_form(context, form))


async def _submit_form(context: Context, form: Form) -> results.Result:
    name, submission = context.request.match_info["page"], None
    url = build_form_page_url(context, name)
    service = ApplicationService(context.store, context.gateway.policy, context.bind_logger(), context.actor)
    try:
        submission = forms.parse_submission(name, form)
        reference = submission.get_text("application")
        if name == "request-changes":
            headline = await service.request_changes(reference, submission.get_text("message"))
        elif name == "delete-contact":
            headline = await service.delete_contact(reference)
        else:
            headline = await service.delete_application(reference)
    except EditError as error:
        return results.convert_edit_error(error, url, submission)
    return results.Result("saved", url, headline)

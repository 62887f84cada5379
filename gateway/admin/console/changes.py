"""The handler of the approve, deny and reset forms, and the page on which a change is reviewed first."""

from collections.abc import Mapping
from dataclasses import replace

from aiohttp import web

from gateway.admin.console import forms, results
from gateway.admin.console.context import Context, Form
from gateway.admin.console.errors import PageError
from gateway.admin.console.forms import Submission
from gateway.admin.console.idempotency import submit_and_redirect
from gateway.admin.console.views import build_selector_url, build_url
from gateway.approvals.changes import Change
from gateway.approvals.connector_list import ConnectorList
from gateway.approvals.errors import EditError, OtherConnectorsError, PolicyTestError
from gateway.approvals.result import ChangeResult

_ALWAYS_REVIEWED_FORMS = ("reset", forms.BULK_FORM)
_CONSENT_FIELDS = ("include", "update_tests")  # The review page's own checkboxes.


async def handle_change(context: Context, form: Form) -> web.Response:
    return await submit_and_redirect(context, form, lambda: _submit_change(context, form))


async def _submit_change(context: Context, form: Form) -> results.Result:
    review_id = form.get("review_id", "")
    if confirmation := await results.find_confirmation(context, review_id):
        return confirmation
    name, service, submission = context.request.match_info["page"], context.create_service(), None
    try:
        submission = forms.parse_submission(name, form)
        change = await forms.parse_change(service, submission, context.query, context.actor)
        if submission.is_reviewed or not await _needs_review(context, submission, change):
            change_result = await service.apply_change(change)
            url = _build_result_url(context, change_result)
            if review_id:
                await results.save_confirmation(context, review_id, url)
            return results.convert_change_result(change_result, url)
    except (OtherConnectorsError, PolicyTestError):
        pass
    except EditError as error:
        return results.convert_edit_error(error, build_form_page_url(context, name), submission)
    return results.Result("review", _build_url_with_query(context, "review"), submission=submission)


async def _needs_review(context: Context, submission: Submission, change: Change) -> bool:
    if "workspace" in context.query:  # A workspace's page does not show the connector's terms.
        return True
    # An added URI or pattern can cover connectors that the form's page did not show.
    if submission.form in _ALWAYS_REVIEWED_FORMS or "pattern" in submission.fields:
        return True
    return (
        change.action == "approve" and (await context.create_service().preview_change(change)).widens_access
    )


async def show_review(context: Context) -> web.Response:
    """Render what the stored submission would change, with a form that confirms it."""
    if confirmation := await results.find_confirmation(context, context.query.get("result", "")):
        return await results.redirect_with_result(context, confirmation)
    result = await results.load_result(context)
    if not (result and result.submission):
        advice = "Its change was made only if you confirmed it. The history lists each change."
        raise PageError(404, "no_such_review", "This review has expired", advice)
    fields = {key: texts for key, texts in result.submission.fields.items() if key not in _CONSENT_FIELDS}
    submission = Submission(result.submission.form, fields)
    form_page_url = build_form_page_url(context, submission.form)
    try:
        change = await forms.parse_change(context.create_service(), submission, context.query, context.actor)
        preview, effects_by_id, test_failures = await _preview_with_consent(context, change)
    except EditError as error:
        refusal = results.convert_edit_error(error, form_page_url, submission)
        return await results.redirect_with_result(context, refusal)
    # A pattern names every connector that it covers, so those are not in `effects_by_id`.
    row_ids = {each for target in preview.targets if len(target.row_ids) > 1 for each in target.row_ids}
    connectors = await ConnectorList.load(context.store, context.gateway.policy) if row_ids else None
    return await context.render_page(
        "review",
        submission=submission,
        preview=preview,
        connectors=connectors,
        covered_rows=[
            row for each in sorted(row_ids) if connectors and (row := connectors.rows_by_id.get(each))
        ],
        effects_by_id=effects_by_id,
        test_failures=test_failures,
        action_url=_build_url_with_query(context, submission.form),
        cancel_url=build_form_page_url(context, submission.form, result=context.query["result"]),
    )


async def _preview_with_consent(
    context: Context, change: Change
) -> tuple[ChangeResult, Mapping[str, str], list[str]]:
    """Return the preview of `change` if the approver accepts its other effects, and those effects."""
    effects_by_id: dict[str, str] = {}
    test_failures: list[str] = []
    while True:
        try:
            return await context.create_service().preview_change(change), effects_by_id, test_failures
        except OtherConnectorsError as error:
            effects_by_id |= error.effects_by_id
            change = replace(change, included_ids=frozenset(effects_by_id))
        except PolicyTestError as error:
            test_failures, change = error.details, replace(change, update_tests=True)


def build_form_page_url(context: Context, form_name: str, **query: str) -> str:
    """Return the URL of the page that contains the form. Both have the same query string."""
    if workspace := context.query.get("workspace"):
        return build_url("workspace", id=workspace, **query)
    page = {forms.BULK_FORM: "connectors", "sign-out": ""}.get(form_name, "connector")
    return _build_url_with_query(context, page, **query)


def _build_url_with_query(context: Context, page: str, **query: str) -> str:
    request_query = {key: context.query.getall(key) for key in context.query if key != "result"}
    return build_url(page, **(request_query | query))


def _build_result_url(context: Context, result: ChangeResult) -> str:
    """Return the URL of the changed connector's page. A change can give a connector another id."""
    form_name, target = context.request.match_info["page"], result.targets[0]
    if form_name == forms.BULK_FORM or "workspace" in context.query or not (target.is_whole and result.rows):
        return build_form_page_url(context, form_name)
    row = result.rows[0]
    return (
        build_url("connector", id=row.id)
        if row.entries or row.seen
        else build_selector_url(target.selectors[0])
    )

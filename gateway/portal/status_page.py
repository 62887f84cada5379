"""/mcp/application: the applicant's private page. Only a POST changes anything."""

from aiohttp import hdrs
from multidict import CIMultiDict

from gateway.portal.application_form import FormInput
from gateway.portal.connectors import get_connector_label, get_outcome
from gateway.portal.dns_proof import DnsResult
from gateway.portal.page_context import PageContext, create_saved_redirect, create_store_error
from gateway.portal.private_keys import build_status_url, derive_application_id, is_valid_key
from gateway.server.connection import Response
from gateway.server.errors import RefusalError
from gateway.state.applications.records import Application
from gateway.state.store import StateError


class StatusPage:
    def __init__(self, context: PageContext) -> None:
        self._context, self._applications = context, context.services.store.applications
        self._key = context.http_request.query.get("key", "")
        self._amendment: FormInput | None = None

    async def handle(self) -> Response:
        context = self._context
        try:
            return await self._dispatch_request()
        except StateError as state_error:
            context.services.report_state_error(state_error)
            error = create_store_error()
        except RefusalError as refusal:
            error = refusal
        url = build_status_url(self._key)
        return context.render_page(
            "amend" if self._amendment else "error", error, form=self._amendment, url=url
        )

    async def _dispatch_request(self) -> Response:
        context, action = self._context, None
        if context.http_request.method == "POST":
            fields = await context.read_form()
            if (action := fields.get("action")) == "amend":
                self._amendment = FormInput.parse(fields, context.known_scopes, is_new=False)
        if action == "withdraw" and is_valid_key(self._key):
            return await self._withdraw_application()
        if not (application := await self._applications.get_application(derive_application_id(self._key))):
            return context.render_page("invalid-link", RefusalError(404, "unknown_application", ""))
        if not action:
            return self._render(application, {})
        if action == "check_dns":
            return await self._check_dns(application)
        if action == "delete_contact":
            await self._applications.delete_contact(application.id)
            return Response(303, CIMultiDict(Location=build_status_url(self._key)))
        if not self._amendment or self._amendment.errors:
            raise RefusalError(422, "invalid_form", "Nothing was saved. Correct the marked fields.")
        await context.consume_write_quota(application.requester)
        current_id = application.get_current_id(context.policy.base)
        await self._applications.amend_application(application.id, self._amendment.to_stored(), current_id)
        return create_saved_redirect(self._key)

    async def _withdraw_application(self) -> Response:
        """Succeed even if the application is already deleted, as after a double click."""
        context = self._context
        await self._applications.delete_application(derive_application_id(self._key))
        response = context.render_page("withdrawn")
        if context.saved_status_url == build_status_url(self._key):
            response.headers[hdrs.SET_COOKIE] = context.format_key_cookie("")
        return response

    async def _check_dns(self, application: Application) -> Response:
        hosts = [host for host in application.hosts if host not in application.proven_hosts]
        results = await self._context.check_dns(hosts, application.id)
        proven_hosts = [host for host, result in results.items() if result == "proven"]
        current_id = application.get_current_id(self._context.policy.base)
        updated = await self._applications.add_proven_hosts(application.id, proven_hosts, current_id)
        return self._render(updated or application, results)

    def _render(self, application: Application, dns_results: dict[str, DnsResult]) -> Response:
        context, url = self._context, build_status_url(self._key)
        outcome, message = get_outcome(context.policy, application.caller, context.now)
        status: str = outcome
        if outcome == "pending":
            status = application.status
            message = application.change_request.message if application.change_request else message
        return context.render_page(
            "status",
            application=application,
            label=get_connector_label(context.policy.base, application.get_current_id(context.policy.base)),
            is_saved=context.http_request.query.get("done") == "saved",
            status=status,
            message=message,
            form=FormInput.from_stored(application.form),
            url=url,
            private_link=f"{context.snapshot.config.resource}/{url}",
            dns_results=dns_results | dict.fromkeys(application.proven_hosts, "proven"),
        )

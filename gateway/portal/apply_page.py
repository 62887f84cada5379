"""/mcp/apply: a user asks for a connector, or its developer applies. Only a POST changes anything."""

from aiohttp import hdrs
from msgspec.structs import replace

from gateway.policy.connector_ids import is_policy_id
from gateway.portal.application_form import FormInput
from gateway.portal.connectors import Connector, describe_connector, get_connector_label
from gateway.portal.dns_proof import DnsResult
from gateway.portal.page_context import PageContext, create_saved_redirect, create_store_error
from gateway.portal.private_keys import derive_application_id, get_or_create_key
from gateway.server.apply_tokens import ApplyToken, verify_token
from gateway.server.connection import Response
from gateway.server.errors import RefusalError
from gateway.state.applications.records import Application
from gateway.state.applications.tables import LimitError
from gateway.state.store import StateError

_LIMIT_MESSAGES = {
    "user": "This link's user has reached the limit. Withdraw an application, or ask the API's operator.",
    "workspace": "This link's workspace has reached its limit. Tell the API's operator.",
    "connector": "This connector has too many applications. Ask the API's operator to delete some.",
    "total": "The gateway is at its limit for all connectors. Tell the API's operator.",
}


class ApplyPage:
    def __init__(self, context: PageContext) -> None:
        self._context = context
        self._token_text = context.http_request.query.get("token", "")
        self._form, self._key = FormInput(), get_or_create_key("")
        self._dns_results: dict[str, DnsResult] = {}
        """For an application that a limit has refused, the hosts whose proof would admit it."""

    async def handle(self) -> Response:
        context, token = self._context, None
        if signing_key := context.services.prompts.signing_key:
            token = verify_token(signing_key, self._token_text, int(context.now // 86400))
        # Only its entries define a policy connector: its latest caller may be a stranger.
        if (
            token
            and is_policy_id(token.connector)
            and token.connector not in context.policy.base.entries_by_connector
        ):
            token = None
        if not token and (signing_key or not self._token_text):
            return context.render_page("invalid-link", RefusalError(403, "invalid_link", ""))
        try:
            if context.http_request.method == "POST":
                return await self._handle_post(token)
        except StateError as error:
            context.services.report_state_error(error)
            return self._render(token, create_store_error())
        except LimitError as error:
            return self._render(
                token, RefusalError(409, f"{error.scope}_limit", _LIMIT_MESSAGES[error.scope])
            )
        except RefusalError as error:
            return self._render(token, error)
        return self._render(token, None if token else create_store_error())

    async def _handle_post(self, token: ApplyToken | None) -> Response:
        context = self._context
        fields = await context.read_form()
        if not (is_request := fields.get("action") == "request"):
            self._form = FormInput.parse(fields, context.known_scopes, is_new=True)
            self._key = get_or_create_key(fields.get("key", ""))
        if not token:
            raise create_store_error()
        if self._form.errors:
            raise RefusalError(422, "invalid_form", "Nothing was saved. Correct the marked fields.")
        await context.consume_write_quota(token.requester)
        connector = await self._load_connector(token.connector)
        if is_request:
            applications = context.services.store.applications
            await applications.add_request(token.connector, connector.caller, token.requester)
            return self._render(token, is_requested=True)
        await self._save_application(token, connector)
        response = create_saved_redirect(self._key)
        response.headers[hdrs.SET_COOKIE] = context.format_key_cookie(self._key)
        return response

    async def _load_connector(self, connector_id: str) -> Connector:
        services = self._context.services
        if not (summaries := await services.store.connectors.get_summaries([connector_id])):
            await services.recorder.flush()  # The call that produced the link may still be in the buffer.
            summaries = await services.store.connectors.get_summaries([connector_id])
        if not summaries:
            message = "No call by this connector is on record. Call one of its tools, and then try again."
            raise RefusalError(409, "unknown_connector", message)
        return describe_connector(self._context.policy.base, summaries[connector_id])

    async def _save_application(self, token: ApplyToken, connector: Connector) -> None:
        context, applications = self._context, self._context.services.store.applications
        application = Application(
            id=derive_application_id(self._key),
            connector=token.connector,
            caller=connector.caller,
            requester=token.requester,
            form=self._form.to_stored(),
            submitted_at=context.now,
            updated_at=context.now,
            hosts=connector.hosts,
        )
        current_id = application.get_current_id(context.policy.base)
        if stored := await applications.get_application(application.id):
            if stored.form != application.form:  # Equal after a double click.
                await applications.amend_application(
                    stored.id, application.form, stored.get_current_id(context.policy.base)
                )
            return
        try:
            await applications.add_application(application, current_id)
        except LimitError:
            if not connector.hosts:
                raise
            results = await context.check_dns(list(connector.hosts), application.id)
            if set(results.values()) != {"proven"}:
                self._dns_results = results
                raise
            proven_hosts = dict.fromkeys(results, context.now)
            await applications.add_application(replace(application, proven_hosts=proven_hosts), current_id)

    def _render(
        self, token: ApplyToken | None, error: RefusalError | None = None, *, is_requested: bool = False
    ) -> Response:
        return self._context.render_page(
            "apply",
            error,
            label=get_connector_label(self._context.policy.base, token.connector) if token else None,
            token=self._token_text,
            form=self._form,
            key=self._key,
            application_id=derive_application_id(self._key),
            dns_results=self._dns_results,
            is_requested=is_requested,
        )

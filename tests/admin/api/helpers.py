"""A client for the admin API. It checks each response against the models of the OpenAPI document."""

import json
import re

from yarl import URL

from gateway.admin.api.outputs import Problem
from gateway.admin.api.routes import ROUTES
from tests.browser import ADMIN_TOKEN
from tests.harness import HttpResponse

TOKENS = {role: f"a-{role}-token-for-tests-of-the-api" for role in ("viewer", "support", "approver")}
API_TOKENS = [{"name": f"{role}-app", "role": role, "token": token} for role, token in TOKENS.items()]
API_CONFIG = {"admin": {"token": ADMIN_TOKEN, "api_tokens": API_TOKENS}}


class AdminClient:
    def __init__(self, gateway, token):
        self.gateway, self.token = gateway, token

    async def send(self, method, path, body=None, headers=None):
        """`path` is percent-encoded. `body` is bytes, or a value to encode as JSON."""
        default_headers = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        default_headers |= {} if body is None else {"Content-Type": "application/json"}
        async with self.gateway.session.request(
            method,
            URL(f"{self.gateway.admin_url}/api/v1{path}", encoded=True),
            data=body if body is None or isinstance(body, bytes) else json.dumps(body),
            headers=default_headers | (headers or {}),
        ) as response:
            result = HttpResponse(response.status, response.headers, await response.read())
        is_error = result.status >= 400
        assert response.content_type == ("application/problem+json" if is_error else "application/json")
        model = Problem if is_error else _find_route(method, path).output
        model.model_validate_json(result.body, strict=True, extra=None if "openapi" in path else "forbid")
        return result

    async def request_json(self, method, path, body=None, headers=None):
        response = await self.send(method, path, body, headers)
        assert response.status == 200, response.body
        return response.json

    async def list_items(self, path):
        return (await self.request_json("GET", path))["items"]

    async def get_error(self, method, path, body=None, headers=None):
        response = await self.send(method, path, body, headers)
        return response.status, response.json.get("code")


def _find_route(method, path):
    return next(
        route
        for route in ROUTES
        if route.method == method
        and re.fullmatch(re.sub(r"\{\w+\}", "[^/]+", route.path), path.split("?")[0])
    )


async def get_call_mode(gateway, api, client_id, **claims):
    """Return live, sample or denied, and check that only a live call reaches the API."""
    request_count = len(api.requests)
    response = await gateway.create_client(client_id, **claims).send_tool_call("get_icp")
    mode = "denied" if response.status == 403 else response.result["structuredContent"]["mode"]
    assert len(api.requests) - request_count == (mode == "live")
    return mode

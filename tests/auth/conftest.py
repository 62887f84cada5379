"""Most tests here run twice: through a whole gateway, and through the verifier only.

Both call the issuer over HTTP. The first shows what the client and the API receive. The second is fast enough
for `make mutate`, which deselects the id "whole_gateway". An outcome is a decision's mode,
`unavailable`, or the reason id of a refusal.
"""

import asyncio
import re
import time

import pytest
from aiohttp.test_utils import make_mocked_request

from gateway.auth import introspection, jwks, readiness, verifier
from gateway.auth.caller import InvalidTokenError
from gateway.auth.hydra_admin import HydraAdmin
from gateway.auth.issuer_client import IssuerError, create_session
from gateway.auth.verifier import Verifier
from gateway.config.model import Config
from gateway.policy.engine import Policy
from gateway.policy.model import PolicyFile
from tests.auth.fake_admin_api import FakeAdminApi
from tests.auth.fake_issuer import RESOURCE, FakeClock, FakeIssuer
from tests.harness import POLICY, deep_merge


@pytest.fixture
def clock(monkeypatch):
    clock = FakeClock()
    monkeypatch.setattr(time, "time", clock.time)
    monkeypatch.setattr(jwks, "time", clock)
    monkeypatch.setattr(introspection, "time", clock)
    monkeypatch.setattr(readiness, "time", clock)
    monkeypatch.setattr(verifier, "time", clock)
    return clock


@pytest.fixture
async def issuer(aiohttp_server, clock):
    issuer = FakeIssuer()
    issuer.url = f"http://127.0.0.1:{(await aiohttp_server(issuer.app)).port}"
    yield issuer
    issuer.responsive.set()


@pytest.fixture
def api(api):
    api.set_response({"data": {"owner": "customer data"}, "_meta": {"mode": "live"}})
    return api


@pytest.fixture
def hydra():
    return FakeAdminApi()


@pytest.fixture
async def hydra_admin(aiohttp_server, session, hydra):
    return HydraAdmin(session, str((await aiohttp_server(hydra.app)).make_url("/prefix")))


class Driver:
    async def get_cold_and_warm_outcomes(self, tokens):
        """Return the outcome of each named token, and assert that caching does not change it."""
        cold, warm = [
            {name: await self.get_outcome(token) for name, token in tokens.items()} for _ in range(2)
        ]
        assert warm == cold
        return cold

    async def assert_outcomes(self, table):
        """`table` maps a case name to `(token, expected_outcome)`."""
        actual = await self.get_cold_and_warm_outcomes({name: token for name, (token, _) in table.items()})
        assert actual == {name: outcome for name, (_, outcome) in table.items()}

    async def get_concurrent_outcomes(self, tokens):
        return await asyncio.gather(*map(self.get_outcome, tokens))

    async def advance_clock(self, seconds):
        self.clock.elapsed += seconds
        await self.keys.refresh_if_due()


class GatewayDriver(Driver):
    def __init__(self, deployment, clock):
        self.deployment, self.clock = deployment, clock
        self.keys = deployment.gateway.services.keys
        self.live_call_count = 0

    async def get_outcome(self, token):
        response = await self.deployment.create_client_with_token(token or " ").send_tool_call("get_icp")
        if response.status == 503:
            assert (response.headers["Retry-After"], response.headers.get("WWW-Authenticate")) == ("5", None)
            return "unavailable"
        if response.status == 401:
            assert response.headers["WWW-Authenticate"].startswith(
                'Bearer error="invalid_token", resource_meta'
            )
            return response.json["reason"]
        if response.status == 403:
            return response.json.get("reason", response.json["error"])
        mode = response.result["structuredContent"]["mode"]
        assert (b"customer data" in response.body) == (mode == "live")
        self.live_call_count += mode == "live"
        return mode


class VerifierDriver(Driver):
    def __init__(self, config, policy, session, clock, previous):
        self.clock, self.policy = clock, policy
        self.request = make_mocked_request("POST", "/mcp").clone(remote="192.0.2.1")
        self.keys = jwks.JwksCache(
            session, config.auth.issuer, config.auth.key_refresh_seconds, config.auth.plain_http_hosts
        )
        self.verifier = Verifier(
            config.auth,
            config.audiences,
            policy.claim_paths,
            self.keys,
            session,
            previous and previous.verifier,
        )

    async def get_caller(self, token):
        return await self.verifier.verify(token, self.clock.time(), self.request)

    async def get_outcome(self, token):
        try:
            caller = await self.get_caller(token)
        except IssuerError:
            return "unavailable"
        except InvalidTokenError as error:
            message, reason = str(error), error.reason
        else:
            mode = self.policy.decide(caller, self.clock.time()).mode
            return mode if mode == "denied" or "read:icp" in caller.scopes else "insufficient_scope"
        assert re.fullmatch(r"[A-Z][a-z-]* [ -~]*[a-z][ -~]*\.", message), "a sentence that fits in a header"
        return reason


@pytest.fixture
async def create_verifier_driver(issuer, clock):
    """Return a factory whose arguments override the `auth` block and the policy."""
    async with create_session() as session:

        async def create_verifier_driver(auth=None, policy=None, *, ready=True, previous=None):
            defaults = {"issuer": issuer.url, "claims": {"workspace": "ext.workspace_id"}}
            config = {
                "public_url": RESOURCE,
                "auth": deep_merge(defaults, auth or {}),
                "upstream": {"base_url": "http://127.0.0.1:9", "credential": {"type": "same_resource"}},
            }
            engine = Policy(PolicyFile.model_validate(deep_merge(POLICY, policy or {})), {})
            driver = VerifierDriver(Config.model_validate(config), engine, session, clock, previous)
            if ready:
                await driver.advance_clock(0)
            return driver

        yield create_verifier_driver


@pytest.fixture
def create_gateway_driver(run_gateway, api, clock):
    """Return a factory. On teardown, assert that the API received exactly one request per live result."""
    drivers = []

    async def create_gateway_driver(auth=None, policy=None, *, ready=True):
        deployment = await run_gateway({"public_url": RESOURCE, "auth": auth or {}}, policy)
        drivers.append(GatewayDriver(deployment, clock))
        if ready:
            await drivers[-1].advance_clock(0)
        return drivers[-1]

    yield create_gateway_driver
    assert len(api.requests) == sum(driver.live_call_count for driver in drivers)


@pytest.fixture(params=["create_gateway_driver", "create_verifier_driver"], ids=["whole_gateway", "verifier"])
def create_driver(request):
    return request.getfixturevalue(request.param)

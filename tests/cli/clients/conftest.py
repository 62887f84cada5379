import pytest

from tests.cli.clients.registry import Registry


@pytest.fixture
async def registry(run_gateway, issuer):
    registrations = {"auth": {"registrations": {"type": "hydra", "url": issuer.url}}}
    return Registry(await run_gateway(registrations, {"clients": []}))

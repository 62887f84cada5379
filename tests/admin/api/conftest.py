import pytest

from tests.admin.api.helpers import API_CONFIG, TOKENS, AdminClient


@pytest.fixture
async def gateway(run_gateway):
    return await run_gateway(API_CONFIG)


@pytest.fixture
def viewer(gateway):
    return AdminClient(gateway, TOKENS["viewer"])


@pytest.fixture
def support(gateway):
    return AdminClient(gateway, TOKENS["support"])


@pytest.fixture
def approver(gateway):
    return AdminClient(gateway, TOKENS["approver"])

import pytest

from tests.interop.issuers.browser import User
from tests.interop.issuers.hydra_deployment import deploy_hydra, start_hydra  # noqa: F401


@pytest.fixture
async def user(aiohttp_server):
    user = User("birch")
    user.url = str((await aiohttp_server(user.app)).make_url("/"))
    return user

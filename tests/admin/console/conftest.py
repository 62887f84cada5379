import pytest

from tests.browser import ADMIN_CONFIG


@pytest.fixture
async def gateway(run_gateway):
    return await run_gateway(ADMIN_CONFIG)


@pytest.fixture
async def console(gateway, open_browser):
    return await open_browser(gateway)


@pytest.fixture
async def anonymous_browser(gateway, open_browser):
    return await open_browser(gateway, signed_in=False)

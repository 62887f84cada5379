import pytest

from tests.tools.paged_api import PagedApi, make_list_tool


@pytest.fixture
async def create_tool_client(run_gateway, api):
    """Start a gateway with `tools` and an API that responds `{}`, and return an approved client."""

    async def create_tool_client(*tools, **fixtures):
        api.set_response({})
        files = {f"{name}.json": body for name, body in fixtures.items()}
        return (await run_gateway(tools=list(tools), fixtures=files)).create_client("approved")

    return create_tool_client


@pytest.fixture
async def serve_rows(run_gateway, api):
    """Start a gateway whose tool `t` has `rows` both in the API and as its fixture."""

    async def serve_rows(rows, style="offset", tool=None, config=None, policy=None, **api_options):
        api.handler = PagedApi(rows, style, **api_options)
        tools = [tool or make_list_tool(style)]
        return await run_gateway(config, policy, tools, {"t.json": {"data": rows, "total": len(rows)}})

    return serve_rows

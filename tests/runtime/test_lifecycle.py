"""The listeners of a running process."""

import resource
import subprocess
import sys
from contextlib import AsyncExitStack

import pytest

from tests.helpers import open_raw_connection


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
async def test_idle_connections_leave_file_descriptors_for_a_policy_reload(spawn_gateway):
    gateway = await spawn_gateway()
    client = gateway.create_client("approved")
    await client.call_tool("get_icp")  # Its connection stays open.
    resource.prlimit(gateway.process.pid, resource.RLIMIT_NOFILE, (128, 128))
    async with AsyncExitStack() as stack:
        for _ in range(200):
            await stack.enter_async_context(open_raw_connection(gateway))
        await gateway.wait_for_log("connection_refused")
        gateway.site.write_policy({"clients": [{"id": "approved", "state": "denied"}]})
        await gateway.wait_for_log("policy_applied")
        assert (await client.send_tool_call("get_icp")).status == 403


def test_serve_imports_no_cli_libraries(site):
    site.write_policy("version: 0")
    command = [sys.executable, "-X", "importtime", "-m", "gateway", "serve", "--config", site.config]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert (result.returncode, imported & {"pydantic", "typer", "click", "jinja2"}) == (1, {"pydantic"})

"""Runs the script in docs/connect.md against a gateway on loopback."""

import asyncio
import os
import re
import sys

import pytest

from tests.harness import ROOT


@pytest.mark.parametrize(
    ("consent", "status", "pattern"),
    [
        ({"workspace": "ws_alder"}, 0, r"sample .*/mcp/apply\?token=\S+"),
        ({"deny": "yes"}, 1, r"Sign-in was not completed \(access_denied\)\..*"),
    ],
)
async def test_script_prints_one_line(run_gateway, issuer, session, tmp_path, consent, status, pattern):
    registrations = {"type": "hydra", "url": issuer.url, "open": True}
    gateway = await run_gateway({"auth": {"registrations": registrations}}, {"approval_url": None})
    script = re.search(r"```python\n(.*?)```", (ROOT / "docs/connect.md").read_text(), re.DOTALL)[1]
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-u", "-c", script.replace("http://127.0.0.1:8080/mcp", gateway.url)),
        env={"HOME": str(tmp_path), "BROWSER": "true", "PATH": os.environ["PATH"]},
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
    )
    async for line in process.stdout:
        if match := re.search(rf"{issuer.url}\S+", line.decode()):
            async with session.get(match[0]) as page, session.post(page.url, data=consent):
                break
    output = (await process.communicate())[0].decode().strip()
    assert (process.returncode, bool(re.fullmatch(pattern, output))) == (status, True), output

"""deploy/signalraven-gateway.service. No service manager runs: its commands run as plain processes."""

import asyncio
import socket
import sys
from configparser import ConfigParser

import pytest

from tests.harness import ROOT
from tests.interop.programs import require_program, run_program, start_process

UNIT = ROOT / "deploy/signalraven-gateway.service"


def install_unit(directory, site):
    """Write the unit to `directory`, with the paths of this environment and `site`, and return its path."""
    text = UNIT.read_text().replace("/opt/gateway", sys.prefix).replace("/srv/gateway", str(site.directory))
    (directory / UNIT.name).write_text(text.replace("/run/signalraven-gateway", str(directory)))
    return directory / UNIT.name


async def test_systemd_accepts_every_directive_and_rates_the_exposure_low(tmp_path, site):
    analyze, path = require_program("systemd-analyze"), install_unit(tmp_path, site)

    verified = await run_program(analyze, "verify", path)
    security = await run_program(analyze, "security", "--offline=true", "--threshold=20", path)

    # An unknown directive is only a warning, and leaves the status 0.
    assert (verified.status, UNIT.name in verified.stderr) == (0, False), verified
    assert security.status == 0, security


@pytest.mark.parametrize("worker_count", [1, 2])
async def test_commands_start_reload_and_stop_the_gateway(tmp_path, prepare_site, session, worker_count):
    site, sockets = prepare_site({"workers": worker_count})
    sockets.main.close()
    unit = ConfigParser(interpolation=None)
    unit.read(install_unit(tmp_path, site))
    service = unit["Service"]
    launcher = ["env", "--chdir", service["WorkingDirectory"], service["Environment"]]

    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(tmp_path / "notify"))
        manager.settimeout(60)
        environment = {"NOTIFY_SOCKET": manager.getsockname()}
        async with start_process(*launcher, *service["ExecStart"].split(), env=environment) as process:
            assert b"READY=1" in (await asyncio.to_thread(manager.recv, 4096)).splitlines()
            async with session.get(f"{site.origin}/healthz") as response:
                assert response.status == 200
            assert (await run_program(*launcher, *service["ExecReload"].split())).status == 0
            site.write_policy("clients: [")
            assert (await run_program(*launcher, *service["ExecReload"].split())).status == 1

    assert process.returncode == 0

"""The `demo` command as a subprocess: its output, its behaviour and its cleanup."""

import asyncio
import os
import re
import shutil
import signal
import socket
import sys
from asyncio.subprocess import PIPE
from contextlib import suppress
from pathlib import Path

import aiohttp
import pytest
from yarl import URL

from gateway.demo.environment import DEFAULT_PORT
from tests.applications import create_form
from tests.browser import Browser
from tests.harness import ROOT, Client, wait_until


class DemoProcess:
    def __init__(self, process, instructions):
        self.process, self.instructions = process, instructions
        self.url = self.search_output(r"gateway at (\S+)")

    def search_output(self, pattern):
        return re.search(pattern, self.instructions, re.DOTALL)[1]

    def create_client(self, session, name="claude-1"):
        token_file = Path(self.search_output(r"\$\(cat '?(.*?)'?\)")).with_name(f"{name}.token")
        return Client(session, self.url, token_file.read_text())


@pytest.fixture
def temp_directory(tmp_path):
    (tmp_path / "with space").mkdir()
    return tmp_path / "with space"


@pytest.fixture
async def spawn_demo(temp_directory):
    processes = []

    async def spawn_demo(*options, **variables):
        command = [sys.executable, "-m", "gateway", "demo", *options]
        env = os.environ | {"TMPDIR": str(temp_directory), "COLUMNS": "80"} | variables
        process = await asyncio.create_subprocess_exec(
            *command, stdout=PIPE, stderr=PIPE, env=env, cwd=temp_directory
        )
        processes.append(process)
        return process

    yield spawn_demo
    for process in processes:
        if process.returncode is None:
            process.terminate()
        await process.communicate()


@pytest.fixture
def start_demo(spawn_demo):
    async def start_demo(*options, **variables):
        process = await spawn_demo(*options, **variables)
        return DemoProcess(process, (await process.stdout.readuntil(b"removes its files.")).decode())

    return start_demo


async def test_output_shows_every_state_and_ignores_deployment_variables(start_demo, api):
    variable_names = (
        "GATEWAY_ISSUER",
        "GATEWAY_API_URL",
        "GATEWAY_PUBLIC_URL",
        "GATEWAY_LISTEN",
        "GATEWAY_STATE",
    )
    demo = await start_demo("--port", "0", **dict.fromkeys(variable_names, api.url))

    cell_pattern = r"  (live|sample|40[13]) (\S+(?: \S+)*)"
    api_key_row, approved_row, *other_rows = re.findall(rf"{cell_pattern} *{cell_pattern}", demo.instructions)
    assert api_key_row == ("live", api_key_row[1]) * 2
    assert approved_row == ("live", approved_row[1]) * 2
    assert other_rows == [
        *[("sample", other_rows[0][1], "403", "approval_required")] * 6,
        ("403", "access_denied") * 2,
        ("401", "missing_token", "401", "Unauthorized"),
    ]
    assert (
        len({api_key_row[1], approved_row[1], other_rows[0][1]}) == 3
    )  # Each row names a different company.
    # Only the links and the paths may exceed 80 columns, because they cannot be wrapped.
    assert all(
        re.search("link=|token=|raven-demo-|PATH=", line)
        for line in demo.instructions.splitlines()
        if len(line) > 80
    )
    assert set(re.findall(r"https?://([^:/]+)", demo.instructions)) == {"127.0.0.1"}
    assert api.requests == []


async def approve_in_console(demo):
    link = URL(demo.search_output(r"Open +(\S+)"), encoded=True)
    async with aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True)) as cookies:
        browser = Browser(cookies, str(link.origin()))
        assert (await browser.get(link)).is_signed_in

        async def is_queued():  # The queue is written asynchronously after the calls.
            return "known:claude" in (await browser.get()).text

        await wait_until(is_queued)
        page = await browser.submit(await browser.get("/connector", id="known:claude"), "approve")
        assert "in_force" in page.reasons


async def approve_with_printed_commands(demo):
    shell = await asyncio.create_subprocess_shell(
        "set -e\n" + demo.search_output(r"(PATH=.*?)\n\n"), stdout=PIPE
    )
    assert (await shell.communicate())[0].count(b"In force") == 2


@pytest.mark.parametrize(
    ("approve", "native_mode"), [(approve_in_console, "sample"), (approve_with_printed_commands, "live")]
)
async def test_an_approval_applies_to_all_connector_users_but_not_the_lookalike(
    start_demo, session, approve, native_mode
):
    demo = await start_demo("--port", "0")
    await approve(demo)
    assert (await demo.create_client(session, "claude-code").call_tool("get_icp"))["mode"] == native_mode
    callers = [
        demo.create_client(session, name) for name in ("claude-1", "claude-2", "claude-3", "lookalike")
    ]
    *users, lookalike = [await caller.call_tool("get_icp") for caller in callers]
    assert [user["data"]["id"] for user in users] == ["icp_alder", "icp_alder", "icp_birch"]
    assert lookalike["mode"] == "sample"
    icp_url = demo.search_output(r"REST API at (\S+)") + "/icp"
    assert [(await caller.send_http("GET", url=icp_url)).status for caller in callers] == [200, 200, 200, 403]
    await demo.process.stdout.readuntil(b'"mode":"live"')


async def test_an_application_is_proven_and_approved_as_the_instructions_say(start_demo, session):
    demo = await start_demo("--port", "0")
    apply_url = URL(demo.search_output(r"(http://\S+token=\S+)"), encoded=True)
    browser = Browser(session, str(apply_url.origin()))
    fields = {key: getattr(create_form(), key) for key in ("name", "contact", "homepage", "privacy_policy")}
    page = await browser.submit(
        await browser.send_request("GET", apply_url), "apply", purpose="A demo.", scopes="read:icp", **fields
    )
    value = re.search(r'data-field="value">(.*?)<', page.html)[1]

    async def run_shell(command):
        script = demo.search_output(r"(PATH=.*?cd .*?\n)") + command
        return (await (await asyncio.create_subprocess_shell(script, stdout=PIPE)).communicate())[0].decode()

    await run_shell(demo.search_output(r"(echo .*?)\n").replace("VALUE", value))
    await browser.send_request(
        "POST", page.url, data={"action": "check_dns"}, headers={"Origin": browser.url}
    )
    output = await run_shell(demo.search_output(r"Or run: (.*?)\n"))
    assert "Proven by DNS: acme.example" in output
    await run_shell(output.partition("To approve: ")[2])
    assert (await demo.create_client(session, "acme").call_tool("get_icp"))["mode"] == "live"


async def test_the_printed_api_request_turns_a_connector_off_for_one_workspace(start_demo, session):
    demo = await start_demo("--port", "0")
    token = Path(demo.search_output(r"API_TOKEN=\$\(cat '?(.*?)'?\)")).read_text()
    response = await Client(session, demo.search_output(r"(\S+/denials/\S+)"), token).send_http("PUT")
    assert response.json["in_force"]
    callers = [demo.create_client(session, name) for name in ("claude-1", "claude-3")]
    assert [(await caller.send_tool_call("get_icp")).status for caller in callers] == [403, 200]


async def test_demo_works_on_port_80(start_demo, session):
    try:
        socket.create_server(("127.0.0.1", 80)).close()
    except OSError as error:
        pytest.skip(f"needs port 80: {error.strerror}")
    demo = await start_demo("--port", "80")
    assert (await demo.create_client(session).call_tool("get_icp"))["mode"] == "sample"


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
async def test_printed_curl_command_works(start_demo):
    demo = await start_demo("--port", "0")
    shell = await asyncio.create_subprocess_shell(
        demo.search_output(r"(TOKEN=.*?)\n\n"), stdout=PIPE, stderr=PIPE
    )
    assert b'"structuredContent":{"mode":"sample"' in (await shell.communicate())[0]


@pytest.mark.parametrize("stop_signal", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
async def test_signal_exits_cleanly_and_removes_temporary_files(start_demo, temp_directory, stop_signal):
    demo = await start_demo("--port", "0")
    assert list(temp_directory.iterdir())
    demo.process.send_signal(stop_signal)
    _, stderr = await demo.process.communicate()
    assert (demo.process.returncode, stderr, list(temp_directory.iterdir())) == (0, b"", [])


@pytest.fixture
def checkout(tmp_path):
    """An editable copy of the source tree, from which the demo runs if PYTHONPATH points at it."""
    for name in ("gateway", "config", "sample_data"):
        shutil.copytree(ROOT / name, tmp_path / "checkout" / name)
    return tmp_path / "checkout"


async def test_edited_samples_do_not_prevent_startup(start_demo, checkout):
    signals = checkout / "sample_data" / "signals.json"
    signals.write_bytes(signals.read_bytes().replace(b'"company":', b'"employer":'))
    demo = await start_demo("--port", "0", PYTHONPATH=str(checkout))
    assert demo.search_output(r"Claude lookalike +(\S+)") == "error"


async def test_missing_tools_file_is_reported(spawn_demo, checkout, temp_directory):
    (checkout / "config" / "tools.yaml").unlink()
    process = await spawn_demo("--port", "0", PYTHONPATH=str(checkout))
    _, stderr = await process.communicate()
    assert (process.returncode, list(temp_directory.iterdir())) == (1, [])
    assert stderr.startswith(b"The demo uses copies of config/tools.yaml")


async def test_requested_port_in_use_is_reported(spawn_demo, temp_directory):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        process = await spawn_demo("--port", str(port))
        _, stderr = await process.communicate()
    assert (process.returncode, list(temp_directory.iterdir())) == (1, [])
    assert re.fullmatch(rf"cannot listen on 127.0.0.1:{port}: .* choose another\.\n", stderr.decode())


async def test_free_port_is_used_if_the_default_port_is_in_use(start_demo):
    with socket.socket() as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        with suppress(OSError):  # If another process has bound the port, it is equally in use.
            listener.bind(("127.0.0.1", DEFAULT_PORT))
            listener.listen()
        assert URL((await start_demo()).url).port != DEFAULT_PORT


async def test_serve_does_not_import_the_demo(spawn_gateway, monkeypatch, capfd):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")  # Logs each imported module to stderr.
    gateway = await spawn_gateway({"admin": {"token": "t" * 16}})
    await gateway.create_client("new").call_tool("get_icp")
    import_log = capfd.readouterr().err
    assert ("gateway.admin.app" in import_log, "gateway.demo" in import_log) == (True, False)

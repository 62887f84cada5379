"""The official TypeScript client in a web page on another origin, where Chromium enforces CORS."""

import subprocess

import pytest
from aiohttp import web
from playwright.async_api import Error, async_playwright

from tests.harness import MODERN_REVISION
from tests.interop.clients import HANDSHAKE_REVISION, SCRIPT_DIRECTORY, JobResult
from tests.interop.programs import NODE_MODULES, require_program

FETCH_METADATA_SCRIPT = """async (url) => {
    const refusal = await fetch(url, {method: "POST", headers: {"Content-Type": "application/json"}});
    const [, link] = refusal.headers.get("WWW-Authenticate").match(/resource_metadata="(.+?)"/);
    const metadata = await fetch(link, {headers: {"MCP-Protocol-Version": "2026-07-28"}});
    return [refusal.status, (await metadata.json()).resource];
}"""


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    path = tmp_path_factory.mktemp("bundle") / "client.js"
    options = ["--platform", "browser", "--format", "iife", "--file", path]
    subprocess.run(
        [require_program(NODE_MODULES / ".bin/rolldown"), SCRIPT_DIRECTORY / "browser.mjs", *options],
        check=True,
    )
    return path


@pytest.fixture
async def page(aiohttp_server, bundle):
    async def serve_blank_page(_request):
        return web.Response(text="<!doctype html><title>Client</title>", content_type="text/html")

    app = web.Application()
    app.router.add_get("/", serve_blank_page)
    url = (await aiohttp_server(app)).make_url("/")
    async with (
        async_playwright() as playwright,
        await playwright.chromium.launch(executable_path=require_program("chromium")) as browser,
    ):
        page = await browser.new_page()
        await page.goto(str(url))
        await page.add_script_tag(path=bundle)
        yield page


async def call_get_icp(page, gateway, mode):
    job = {
        "url": gateway.url,
        "token": gateway.mint_token("approved"),
        "mode": mode,
        "calls": [["get_icp", {}]],
    }
    return JobResult(**await page.evaluate("(job) => runJob(job)", job))


async def test_allowed_origin_reads_the_challenge_and_calls_in_both_protocol_revisions(page, spawn_gateway):
    gateway = await spawn_gateway({"allowed_origins": [page.url.rstrip("/")]})

    assert await page.evaluate(FETCH_METADATA_SCRIPT, gateway.url) == [401, gateway.url]
    for mode, revision in (("legacy", HANDSHAKE_REVISION), ("auto", MODERN_REVISION)):
        job_result = await call_get_icp(page, gateway, mode)
        assert (job_result.revision, job_result.contents[0]["data"]["id"]) == (revision, "icp_alder")


async def test_other_origin_is_blocked_even_with_a_token(page, spawn_gateway, api):
    gateway = await spawn_gateway({"allowed_origins": ["https://app.example"]})

    with pytest.raises(Error, match="Failed to fetch"):
        await call_get_icp(page, gateway, "legacy")

    await gateway.stop()
    assert (gateway.read_audit_log(), api.requests) == ([], [])

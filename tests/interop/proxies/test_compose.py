"""deploy/compose.yaml as Compose reads it. No container engine is needed, so no container is started."""

import json
import sys
from pathlib import Path
from types import SimpleNamespace

from tests.browser import ADMIN_TOKEN
from tests.harness import ROOT
from tests.interop.programs import require_program, run_program, start_server_process
from tests.ports import allocate_port


async def read_services(**variables):
    command = require_program("docker-compose"), "-f", ROOT / "deploy/compose.yaml"
    composed = await run_program(*command, "config", "--format", "json", env=variables)
    assert composed.status == 0, composed
    return json.loads(composed.stdout)["services"]


async def test_console_and_metrics_work_on_the_published_admin_port(site, issuer, api, open_browser):
    port, config = allocate_port(), site.config
    services = await read_services(
        GATEWAY_ADMIN_PORT=str(port),
        GATEWAY_ADMIN_TOKEN=ADMIN_TOKEN,
        GATEWAY_API_URL=api.url,
        GATEWAY_ISSUER=issuer.url,
        GATEWAY_HYDRA_ADMIN_URL=issuer.url,
        GATEWAY_PUBLIC_URL=site.url,
    )
    [published] = (each for each in services["gateway"]["ports"] if each["target"] == port)
    environment = {name: value for name, value in services["gateway"]["environment"].items() if value}
    environment["GATEWAY_LISTEN"] = "127.0.0.1:0"
    config.write_text((ROOT / "config/gateway.yaml").read_text())
    site.policy.chmod(0o444)  # Compose mounts it read-only.
    program, admin_url = (sys.executable, "-m", "gateway"), "http://{host_ip}:{published}".format(**published)

    async with start_server_process(port, *program, "serve", "--config", config, env=environment):
        # Docker forwards a published port to the container's own address, which is not 127.0.0.1.
        scraper = await open_browser(SimpleNamespace(admin_url=f"http://127.0.0.2:{port}"), signed_in=False)
        assert "gateway_policy_info" in (await scraper.get("/metrics")).html
        browser = await open_browser(SimpleNamespace(admin_url=admin_url))
        await browser.submit_change("deny", "approved")
        explained = await run_program(
            *program, "explain", "--client", "approved", "--json", "--config", config, env=environment
        )
        link = await run_program(*program, "clients", "console", "--config", config, env=environment)

    assert json.loads(explained.stdout)["mode"] == "denied"
    assert f"{admin_url}/sign-in?link=" in link.stdout


async def test_proxy_runs_the_shipped_caddyfile_and_guards_the_api():
    services = await read_services(GATEWAY_API_URL="http://api.internal:3000")
    proxy = services["proxy"]
    (mount,) = (item for item in proxy["volumes"] if item["target"] == "/etc/caddy")

    config_path = Path(mount["source"]) / "Caddyfile"
    adapted = await run_program(
        require_program("caddy"), "adapt", "--config", config_path, env=proxy["environment"]
    )

    (server,) = json.loads(adapted.stdout)["apps"]["http"]["servers"].values()
    assert server["listen"] == [f":{port['target']}" for port in proxy["ports"]]
    assert list(iter_upstreams(server)) == [
        ("gateway:8080", None),
        ("gateway:8080", "/forward-auth?"),
        ("api.internal:3000", None),
    ]
    assert {port["host_ip"] for item in services.values() for port in item["ports"]} == {"127.0.0.1"}


def iter_upstreams(node):
    """Yield each upstream address in Caddy's JSON config, with its rewritten URI."""
    if isinstance(node, dict):
        for upstream in node.get("upstreams", ()):
            yield upstream["dial"], node.get("rewrite", {}).get("uri")
        node = list(node.values())
    for child in node if isinstance(node, list) else ():
        yield from iter_upstreams(child)

"""deploy/kubernetes on a real kube-apiserver, as docs/kubernetes.md uses it."""

import re
import shutil
import sys
from base64 import b64decode
from contextlib import AsyncExitStack, chdir, suppress
from functools import partial

import aiohttp
import pytest
from yarl import URL

from tests.browser import ADMIN_TOKEN, open_browser  # noqa: F401
from tests.harness import READ_SCOPES, ROOT, Client, wait_until
from tests.interop.kubernetes.cluster import Pod, start_cluster
from tests.interop.programs import run_program

pytestmark = pytest.mark.timeout(400)

NAME = "signalraven-api"
CONFIG = "--config", "deploy/kubernetes/gateway.yaml"
(ROTATION_COMMAND,) = re.findall(r"^kubectl .*", (ROOT / "docs/runbook.md").read_text(), re.MULTILINE)


@pytest.fixture
async def cluster(tmp_path):
    async with start_cluster(tmp_path) as cluster:
        yield cluster


@pytest.fixture
def checkout(tmp_path):
    for name in ("deploy", "config", "sample_data"):
        shutil.copytree(ROOT / name, tmp_path / "checkout" / name)
    with chdir(tmp_path / "checkout"):
        yield


async def run_cli(*arguments):
    result = await run_program(sys.executable, "-m", "gateway", *arguments, *CONFIG)
    assert result.status == 0, result
    return result.stdout


async def is_signed_out(browser):
    return not (await browser.get()).is_signed_in


async def assert_only_the_proxy_is_reachable(cluster, template):
    (rule,) = (await cluster.get_resource("httproute", NAME))["spec"]["rules"]
    service = (await cluster.get_resource("service", NAME))["spec"]
    policy = (await cluster.get_resource("networkpolicy", NAME))["spec"]
    containers_by_port = {
        port["name"]: item["name"] for item in template["spec"]["containers"] for port in item["ports"]
    }

    assert [(item["name"], item["port"]) for item in rule["backendRefs"]] == [
        (NAME, service["ports"][0]["port"])
    ]
    assert service["selector"] == policy["podSelector"]["matchLabels"] == template["metadata"]["labels"]
    assert [containers_by_port[port["targetPort"]] for port in service["ports"]] == ["proxy"]
    public_ports = [
        port["port"] for item in policy["ingress"] if "from" not in item for port in item["ports"]
    ]
    assert [containers_by_port[port] for port in public_ports] == ["proxy"]


async def test_committed_approval_and_a_rotated_secret_reach_running_pods(
    cluster,
    checkout,
    tmp_path,
    valkey,
    issuer,
    api,
    session,
    open_browser,  # noqa: F811
):
    secret = f"--from-literal=GATEWAY_STATE={valkey.url}", f"--from-literal=GATEWAY_ADMIN_TOKEN={ADMIN_TOKEN}"
    await cluster.run_kubectl("create", "secret", "generic", "signalraven-gateway", *secret)
    await cluster.run_kubectl("label", "namespace", "default", "pod-security.kubernetes.io/warn=restricted")
    applied = await cluster.run_kubectl("apply", "--validate=strict", "-k", "deploy/kubernetes")
    assert set(re.findall(r'containers? ("\w+"(?:, "\w+")*)', applied.stderr)) == {
        '"api"'
    }  # The API's security context is the operator's to set.
    deployment = await cluster.get_resource("deployment", NAME)
    template = deployment["spec"]["template"]
    await assert_only_the_proxy_is_reachable(cluster, template)

    replacements = {
        "https://auth.signalraven.ai": issuer.url,
        "http://hydra-admin:4445": issuer.url,
        "127.0.0.1:3000": f"127.0.0.1:{URL(api.url).port}",
    }
    shipped = (await cluster.get_resource("configmap", "signalraven-gateway"))["data"]["gateway.yaml"]
    assert all(address in shipped for address in replacements)
    pods = [Pod(cluster, template["spec"], tmp_path / f"pod{index}", replacements) for index in range(2)]
    token = issuer.mint_token(
        "acme", "user_alder", "ws_alder", READ_SCOPES, aud=["https://api.signalraven.ai/mcp"]
    )

    async def is_served_by_every_pod(mode, rest_status):
        for pod in pods:
            origin = f"http://127.0.0.1:{pod.ports['http']}"
            with suppress(aiohttp.ClientConnectionError):
                rest_response = await Client(session, f"{origin}/api/v1/icp", token).send_http("GET")
                if rest_response.status == rest_status:
                    assert (await Client(session, f"{origin}/mcp", token).call_tool("get_icp"))[
                        "mode"
                    ] == mode
                    continue
            return False
        return True

    async with AsyncExitStack() as stack:
        for pod in pods:
            await stack.enter_async_context(pod.start_containers())
        await wait_until(lambda: is_served_by_every_pod("sample", 403))
        assert api.requests == []
        browsers = [await open_browser(pod) for pod in pods]

        await run_cli("clients", "approve", "acme", "--by=dana", "--file-only")
        await run_cli("check", "--policy-only")
        await cluster.run_kubectl("apply", "-k", "deploy/kubernetes")
        await cluster.run_shell(ROTATION_COMMAND)
        second_token = b64decode(
            (await cluster.get_resource("secret", "signalraven-gateway"))["data"]["GATEWAY_ADMIN_TOKEN"]
        )
        for pod in pods:
            await pod.sync_volumes()

        await wait_until(lambda: is_served_by_every_pod("live", 200))
        for browser in browsers:
            await wait_until(partial(is_signed_out, browser))
            assert not (await browser.sign_in(ADMIN_TOKEN)).is_signed_in
            assert (await browser.sign_in(second_token.decode())).is_signed_in
    assert (await cluster.get_resource("deployment", NAME))["spec"] == deployment[
        "spec"
    ]  # So no pod is replaced.

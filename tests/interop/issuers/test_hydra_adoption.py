"""`registrations adopt` on a real Ory Hydra, for clients that registered at Hydra itself."""

import asyncio
import json
import shutil
import subprocess

import pytest

from tests.doctor.helpers import run_doctor
from tests.harness import ROOT
from tests.interop.issuers.hydra import TIME_ZONE
from tests.interop.issuers.hydra_deployment import (
    DEVICE_CODE,
    OTHER_URI,
    replace_in_config,
    run_clients_command,
    run_command,
    serve_gateway,
    set_cache_seconds,
    wait_until_live,
)
from tests.interop.issuers.oauth import CLAUDE_URI, USER_GRANTS, OAuthError
from tests.interop.issuers.outcomes import get_call_outcome
from tests.interop.programs import require_program

RELEASE_COMMIT = "c21f066"  # 0.2.0, whose clients registered at Hydra itself.
HYDRA_REGISTRATION_ON = {"oidc": {"dynamic_client_registration": {"enabled": True}}}
pytestmark = pytest.mark.timeout(300)  # Some tests start a dozen processes, one after another.


async def enable_hydra_registration(hydra):
    discovery = {"oidc_discovery": {"client_registration_url": f"{hydra.url}/oauth2/register"}}
    await hydra.restart(HYDRA_REGISTRATION_ON | {"webfinger": discovery})


# Outside UTC, that release counts every client as edited.
@pytest.mark.parametrize(("time_zone", "old_outcome"), [("UTC", "icp_alder"), (TIME_ZONE, "sample")])
async def test_upgrade_from_the_last_release_adopts_its_unedited_clients(
    start_hydra, tmp_path, api, time_zone, old_outcome
):
    hydra, gateway = await start_hydra(time_zone=time_zone)
    release = tmp_path / "release"
    release.mkdir()
    archive = subprocess.check_output([require_program("git"), "archive", RELEASE_COMMIT], cwd=ROOT)
    subprocess.run(["tar", "-x", "-C", release], input=archive, check=True)
    shutil.copytree(release / "config", gateway.site.config.parent, dirs_exist_ok=True)
    set_cache_seconds(gateway, 1)
    gateway.site.write_policy({"clients": [{"redirect_uris": [CLAUDE_URI], "state": "approved"}]})
    await enable_hydra_registration(hydra)
    clients = {
        "unedited": await hydra.register_client(),
        "edited": await hydra.register_client(redirect_uris=[OTHER_URI]),
        "other_grants": await hydra.register_client(grant_types=[*USER_GRANTS, DEVICE_CODE]),
    }
    await asyncio.sleep(2)  # That release's guide has the consent app accept no newer client.
    tokens = {name: await hydra.sign_in(client, "alder") for name, client in clients.items()}
    await hydra.edit_client(clients["edited"], redirect_uris=[CLAUDE_URI])

    async def get_outcomes():
        return [await get_call_outcome(gateway, each["access_token"]) for each in tokens.values()]

    async with serve_gateway(gateway, release):
        assert await get_outcomes() == [old_outcome, "sample", "sample"]
    replace_in_config(gateway, "registrations: {", "registrations: {open: true, ")
    async with serve_gateway(gateway):
        report = await run_doctor(gateway)
        assert {("registrations", "warn"), ("register_url", "fail")} <= set(report.problems)
        await hydra.restart()
        adopt_command = ("registrations", "adopt", "--json", "--time-zone")
        await run_command(gateway, *adopt_command, "Asia/Tokyo", expected_status=1)
        dry_run_output = await run_command(gateway, *adopt_command, time_zone, "--dry-run")
        api.requests.clear()
        assert (await get_outcomes(), api.requests) == (["sample"] * 3, [])

        output = await run_command(gateway, *adopt_command, time_zone)

        assert json.loads(dry_run_output) == json.loads(output) | {"dry_run": True}
        assert {each["reason"]: each["client_id"] for each in json.loads(output)["skipped"]} == {
            name: clients[name]["client_id"] for name in ("edited", "other_grants")
        }
        await wait_until_live(gateway, tokens["unedited"]["access_token"])
        tokens = {name: await hydra.refresh_tokens(clients[name], tokens[name]) for name in clients}
        assert await get_outcomes() == ["icp_alder", "sample", "sample"]
        assert len(await hydra.call_admin_api("GET", "/clients")) == 3


async def test_adopted_client_loses_its_verification_if_its_registrant_edits_it(deploy_hydra, api):
    hydra, gateway = await deploy_hydra()
    await run_clients_command(gateway, "approve", "--redirect-uri", CLAUDE_URI)
    await enable_hydra_registration(hydra)
    client = await hydra.register_client()
    adopt_command = ("registrations", "adopt", "--json", "--time-zone", TIME_ZONE)
    assert json.loads(await run_command(gateway, *adopt_command))["updated"] == [client["client_id"]]
    assert (
        await get_call_outcome(gateway, (await hydra.sign_in(client, "alder"))["access_token"]) == "icp_alder"
    )

    # Hydra's own endpoint is no longer advertised, but is still on.
    await hydra.restart(HYDRA_REGISTRATION_ON)
    assert (await run_doctor(gateway)).get_statuses("register_url") == ["ok", "warn"]
    with pytest.raises(OAuthError, match="invalid_client_metadata"):
        await hydra.edit_client(client, metadata={"verified_redirect_uris": [CLAUDE_URI]})
    edited_client = client | await hydra.edit_client(client, redirect_uris=[OTHER_URI])
    token = (await hydra.sign_in(edited_client, "alder"))["access_token"]
    await hydra.edit_client(edited_client, redirect_uris=[CLAUDE_URI])

    api.requests.clear()
    assert json.loads(await run_command(gateway, *adopt_command))["updated"] == []
    assert (await get_call_outcome(gateway, token), api.requests) == ("sample", [])

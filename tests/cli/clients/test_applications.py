"""Reading and answering applications by command, and the order of the queue."""

import json
import re
import shlex

import pytest
from rich.cells import cell_len

from tests.applications import create_application, create_form, create_requester, store_application
from tests.cli.clients.registry import ACME, EVIL, Registry


@pytest.fixture
async def registry(request, run_gateway, issuer):
    config = {"auth": {"registrations": {"type": "hydra", "url": issuer.url}}}
    if getattr(request, "param", None) == "valkey":
        config["state"] = request.getfixturevalue("valkey").url
    return Registry(await run_gateway(config, {"clients": []}))


on_each_backend = pytest.mark.parametrize("registry", ["sqlite", "valkey"], indirect=True)


@pytest.fixture
def store(registry):
    return registry.gateway.gateway.services.store.applications


@pytest.fixture
async def application(registry):
    await registry.register_and_call("acme-1", ACME)
    return await store_application(registry.gateway, "acme-1", verified=True)


async def list_applications(registry, *arguments):
    return json.loads(await registry.run_command("applications", "--json", *arguments))


@on_each_backend
async def test_the_queue_has_applications_first_and_then_the_most_requested(registry, store):
    expected = [
        "popular-applicant",
        "early-applicant",
        "late-applicant",
        "amending",
        "wide",
        "deep",
        "newest",
    ]
    for name in expected:
        await registry.register_and_call(name, f"https://{name}.example/cb")
    amending, *_ = [
        await store_application(registry.gateway, name)
        for name in ("amending", "early-applicant", "late-applicant", "popular-applicant")
    ]
    await store.request_changes(amending.id, "Say more.", "Dana")
    for name, workspaces in {
        "popular-applicant": "a",
        "amending": "abc",
        "wide": "ab",
        "deep": "aaa",
    }.items():
        for index, workspace in enumerate(workspaces):
            requester = create_requester(f"user-{index}", workspace)
            await store.add_request(await registry.find_connector(name), amending.caller, requester)
    rows = await registry.list_rows("--pending")
    assert [row["registrations"][0] for row in rows] == expected
    assert rows[5]["requested_by"] == {"users": 3, "workspaces": 1}
    assert rows[3]["applications"] == [{"id": amending.id, "status": "changes_requested"}]


async def test_the_printed_command_approves_the_requested_scopes(registry, application):
    output = await registry.run_command("applications", "acme.example")
    await registry.run_command(*shlex.split(re.search(r"clients (approve .*) --config", output)[1]))
    assert registry.entries[0]["scopes"] == ["read:signals"]
    assert (await registry.gateway.create_client("acme-1").call_tool("list_signals"))["mode"] == "live"


async def test_an_approval_without_scopes_does_not_silently_exceed_the_requested_ones(registry, application):
    assert "--application" in await registry.run_refused_command("approve", ACME)
    await registry.run_command("approve", ACME, "--lift", "scopes")
    await registry.run_command("approve", ACME, "--note", "The scopes are already decided.")
    assert "scopes" not in registry.entries[0]


async def test_a_renewal_keeps_its_scopes_whatever_was_requested(registry, application):
    entry = {"redirect_uris": [ACME], "state": "approved", "expires": "2020-01-01", "scopes": ["read:icp"]}
    registry.gateway.site.policy.write_text(json.dumps({"version": 1, "clients": [entry]}))
    await registry.run_command("approve", ACME, "--lift", "expires")
    assert registry.entries[0]["scopes"] == ["read:icp"]


@pytest.mark.parametrize("entry_keys", [{"state": "denied"}, {"state": "approved", "expires": "2020-01-01"}])
async def test_an_appeal_or_a_renewal_can_be_asked_for_changes(registry, store, application, entry_keys):
    entry = {"redirect_uris": [ACME]} | entry_keys
    registry.gateway.site.policy.write_text(json.dumps({"version": 1, "clients": [entry]}))
    await registry.run_command("request-changes", application.id, "--message", "Why?")
    assert (await store.get_application(application.id)).change_request.message == "Why?"


async def test_the_approvers_scopes_replace_the_requested_ones(registry, application):
    [listed] = await list_applications(registry)
    await registry.run_command("approve", ACME, "--application", listed["revision"], "--scopes", "read:icp")
    assert registry.entries[0]["scopes"] == ["read:icp"]
    [record] = json.loads(await registry.run_command("history", "--json"))
    assert record["terms"]["applications"] == [listed["revision"]]


@on_each_backend
async def test_an_amended_application_is_neither_approved_nor_answered(registry, store, application):
    [listed] = await list_applications(registry)
    await store.amend_application(application.id, create_form(scopes=("write:intelligence",)))
    await registry.run_refused_command("approve", ACME, "--application", listed["revision"])
    await registry.run_refused_command("request-changes", listed["revision"], "--message", "Why?")
    assert (await store.get_application(application.id)).status == "submitted"
    await registry.run_command("delete-application", listed["revision"])
    assert await list_applications(registry) == []


async def test_an_approval_needs_a_revision_of_the_connectors_own_application(registry, application):
    await registry.register_and_call("evil", EVIL)
    [listed] = await list_applications(registry)
    await registry.run_refused_command("approve", EVIL, "--application", listed["revision"])
    await registry.run_refused_command("approve", ACME, "--application", listed["id"])
    await registry.run_refused_command("approve", ACME, "--application", "")
    await registry.run_refused_command("approve", ACME, "--application", listed["revision"], "--file-only")


@on_each_backend
async def test_applications_and_their_history_follow_the_connectors_id(registry, application):
    await registry.run_command("request-changes", application.id, "--message", "Say\nmore.", "--by", "Dana")
    await registry.run_command("approve", ACME, "--name", "Acme", "--lift", "scopes")
    await registry.fetch_modes("acme-1")
    await registry.gateway.gateway.services.recorder.flush()
    await store_application(registry.gateway, "acme-1")
    first, second = await list_applications(registry, "acme")
    assert (first["connector"], second["connector"]) == ("acme", "acme")
    assert (first["change_request"]["message"], first["change_request"]["by"]) == ("Say more.", "Dana")
    records = json.loads(await registry.run_command("history", "acme", "--json"))
    assert [record["action"] for record in records] == ["approve", "request_changes"]
    assert records[1]["terms"] == {"application": application.id[:12], "message": "Say more."}
    await registry.run_command("reset", "acme")
    assert [each["connector"] for each in await list_applications(registry)] == [application.connector] * 2


async def test_an_applicant_whose_record_was_evicted_is_listed_and_approved(registry, store):
    registry.add_client("acme-1", "https://acme.example/callback")
    application = create_application()
    connector_id = registry.gateway.gateway.policy.base.identify_connector(application.caller)
    await store.add_application(create_application(connector_id))
    assert [row["connector"] for row in await registry.list_rows("--pending")] == [connector_id]
    await registry.run_command("approve", connector_id, "--lift", "scopes")
    assert await registry.fetch_modes("acme-1") == ["live"]


@pytest.mark.parametrize(
    ("entry_keys", "message"),
    [
        ({"state": "approved"}, "Why?"),
        ({"state": "approved", "workspaces": ["ws_birch"]}, "Why?"),
        ({"state": "pending"}, " "),
        pytest.param({"state": "pending"}, "x" * 1001, id="long"),
    ],
)
async def test_a_message_that_would_not_be_shown_is_refused(
    registry, store, application, entry_keys, message
):
    entry = {"redirect_uris": [ACME]} | entry_keys
    registry.gateway.site.policy.write_text(json.dumps({"version": 1, "clients": [entry]}))
    await registry.run_command("list")
    await registry.run_refused_command("request-changes", application.id, "--message", message)
    assert (await store.get_application(application.id)).status == "submitted"


@on_each_backend
async def test_a_deletion_leaves_no_copy_and_changes_no_access(registry, store, application):
    await registry.run_command("delete-application", application.id[:12], "--contact-only")
    assert (await store.get_application(application.id)).form == create_form(contact=None)
    await registry.run_command("delete-application", application.id)
    await registry.run_refused_command("delete-application", application.id)
    output = await registry.run_command("history", "--json")
    assert [each["action"] for each in json.loads(output)] == ["delete_application", "delete_contact"]
    assert ("dev@" in output, await registry.fetch_modes("acme-1")) == (False, ["sample"])


async def test_an_applicants_text_cannot_forge_a_line_or_control_the_terminal(registry):
    await registry.register_and_call("acme-1", ACME)
    text = "\x1b[2J\u202e\r\n  Proven by DNS: acme.example\u2028" + " " * 80 + "Proven by DNS: acme.example"
    text += "\n" + "\N{CJK UNIFIED IDEOGRAPH-6F22}" * 29 + "xProven by DNS: a.b"  # Each is 2 columns wide.
    await store_application(registry.gateway, "acme-1", form=create_form(name=text, purpose=text))
    lines = (await registry.run_command("applications")).split("\n")
    assert all(map(str.isprintable, lines))
    assert [line for line in lines if "Proven by" in line and " | " not in line] == [
        "  Proven by DNS: nothing"
    ]
    assert max(cell_len(line) for line in lines if " | " in line) <= 80

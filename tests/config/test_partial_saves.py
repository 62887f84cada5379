"""A save that may be incomplete lifts no restriction until its deferral ends. A rename is not deferred."""

import subprocess
import time

import pytest

from gateway.config import reload, renames
from tests.config.helpers import (
    APPROVAL_POLICY,
    DENIAL_POLICY,
    fetch_mode,
    rename_over,
    swap_config_map,
    wait_for_mode,
    write_in_place,
)

POLICY_PREFIX = """version: 1
clients:
  - {id: first, state: denied}
  - id: agent
    state: approved
"""
POLICY_SUFFIXES = {
    "a denial": ("  - {id: agent, state: denied}\n", "denied"),
    "a narrowed denial": ("  - {id: agent, state: denied, only_for: {workspaces: ws_alder}}\n", "denied"),
    "a pending entry": ("  - {id: agent, state: pending}\n", "sample"),
    "a restriction": ("    workspaces: [ws_birch]\n", "sample"),
}


@pytest.mark.parametrize("missing_part", POLICY_SUFFIXES)
async def test_a_partial_policy_lifts_no_restriction_but_its_denials_apply(
    run_gateway, api, monkeypatch, missing_part
):
    # The deferral must not end during a stall under load.
    monkeypatch.setattr(reload, "DEFERRAL_SECONDS", 60)
    suffix, mode = POLICY_SUFFIXES[missing_part]
    gateway = await run_gateway(policy=POLICY_PREFIX + suffix)
    with gateway.site.policy.open("w", buffering=1) as file:
        file.write(POLICY_PREFIX.replace("clients:\n", "clients:\n  - {id: new, state: denied}\n"))
        await gateway.wait_for_log("policy_held")
        assert [await fetch_mode(gateway.create_client(each)) for each in ("agent", "new")] == [
            mode,
            "denied",
        ]
        file.write(suffix)
    await gateway.reload_files()
    assert (await fetch_mode(gateway.create_client("agent")), api.requests) == (mode, [])
    assert [line["changes"] for line in gateway.read_log("policy_applied")] == [1]


async def test_a_second_partial_save_keeps_the_denials_of_the_first(run_gateway, api, monkeypatch):
    monkeypatch.setattr(reload, "DEFERRAL_SECONDS", 60)
    gateway = await run_gateway(policy=APPROVAL_POLICY + "  - {id: old, state: denied}\n")
    for text in (APPROVAL_POLICY + "  - {id: agent, state: denied}\n", APPROVAL_POLICY):
        write_in_place(gateway.site.policy, text)
        await gateway.reload_files()
        assert (await fetch_mode(gateway.create_client("agent")), api.requests) == ("denied", [])


async def test_a_denial_changed_to_an_approval_at_the_end_of_the_file_is_deferred(run_gateway, monkeypatch):
    monkeypatch.setattr(reload, "DEFERRAL_SECONDS", 60)
    gateway = await run_gateway(policy=DENIAL_POLICY)
    write_in_place(gateway.site.policy, APPROVAL_POLICY)
    await gateway.wait_for_log("policy_held")
    assert await fetch_mode(gateway.create_client("agent")) == "denied"


async def test_a_denial_removed_in_place_ends_after_the_deferral(run_gateway, monkeypatch):
    monkeypatch.setattr(reload, "DEFERRAL_SECONDS", 0.5)
    gateway = await run_gateway(policy=DENIAL_POLICY)
    write_in_place(gateway.site.policy, "version: 1\n")
    await wait_for_mode(gateway.create_client("agent"), "sample")
    assert [line["event"] for line in gateway.read_log("policy_held", "policy_applied")] == [
        "policy_held",
        "policy_applied",
    ]


async def test_an_approval_before_the_last_entry_or_a_rename_is_not_deferred(run_gateway):
    gateway = await run_gateway(policy=DENIAL_POLICY)
    write_in_place(gateway.site.policy, APPROVAL_POLICY + "  - {id: other, state: denied}\n")
    await wait_for_mode(gateway.create_client("agent"), "live")
    gateway.site.write_policy(APPROVAL_POLICY)
    await wait_for_mode(gateway.create_client("other"), "sample")
    assert gateway.read_log("policy_held") == []


def edit_with_sed(path, text):
    subprocess.run(["sed", "-i", "-n", f"1s/.*/{text.strip()}/p", path], check=True)


@pytest.mark.parametrize("initial_save", [rename_over, swap_config_map])
@pytest.mark.parametrize("save", [rename_over, edit_with_sed, swap_config_map])
async def test_an_atomic_save_lifts_a_denial_without_a_deferral(run_gateway, initial_save, save):
    gateway = await run_gateway()
    initial_save(gateway.site.policy, DENIAL_POLICY)
    await gateway.reload_files()
    save(gateway.site.policy, "version: 1\n")
    await gateway.reload_files()
    assert await fetch_mode(gateway.create_client("agent")) == "sample"
    assert gateway.read_log("policy_held") == []


def unlink_and_create(path, text):
    path.unlink()
    path.write_text(text)


def back_up_and_create(path, text):
    """The backup keeps the old inode, so the new file has a different inode number."""
    path.rename(path.with_suffix(".bak"))
    path.write_text(text)


def overwrite_and_chmod(path, text):
    path.write_text(text)
    time.sleep(0.02)  # Longer than a clock tick, so that ctime exceeds mtime as it does after a rename.
    path.chmod(0o644)


def rename_and_overwrite(path, text):
    rename_over(path, path.read_text())
    path.write_text(text)


def swap_and_overwrite(path, text):
    swap_config_map(path, f"{path.read_text()}\n")
    time.sleep(0.02)
    path.write_text(text)


def overwrite_hard_link(path, text):
    """The policy's directory gets no event, as when another host writes to a network file system."""
    link = path.parent.parent / "link"
    link.hardlink_to(path.resolve())
    link.write_text(text)


def overwrite_and_rename_sibling(path, text):
    path.write_text(text)
    rename_over(path.with_name("other.yaml"), text)


@pytest.mark.parametrize("initial_save", [rename_over, swap_config_map])
@pytest.mark.parametrize(
    "save",
    [
        write_in_place,
        unlink_and_create,
        back_up_and_create,
        overwrite_and_chmod,
        rename_and_overwrite,
        swap_and_overwrite,
        overwrite_hard_link,
        overwrite_and_rename_sibling,
    ],
)
async def test_a_non_atomic_save_lifts_no_denial(run_gateway, api, monkeypatch, initial_save, save):
    monkeypatch.setattr(reload, "DEFERRAL_SECONDS", 60)
    gateway = await run_gateway(policy="version: 1\n")
    initial_save(gateway.site.policy, APPROVAL_POLICY + "  - {id: agent, state: denied}\n")
    await gateway.reload_files()
    save(gateway.site.policy, APPROVAL_POLICY)
    await gateway.reload_files()
    assert (await fetch_mode(gateway.create_client("agent")), api.requests) == ("denied", [])
    assert (len(gateway.read_log("policy_held")), gateway.read_log("denials_removed")) == (1, [])


async def test_without_inotify_a_rename_applies_after_the_deferral(run_gateway, monkeypatch):
    monkeypatch.setattr(reload, "DEFERRAL_SECONDS", 0.2)
    monkeypatch.setattr(renames._libc, "inotify_init1", lambda _flags: -1)
    gateway = await run_gateway(policy=DENIAL_POLICY)
    rename_over(gateway.site.policy, "version: 1\n")
    await wait_for_mode(gateway.create_client("agent"), "sample")
    assert len(gateway.read_log("policy_held")) == 1

"""Policies, ways to save a file, and the mode that a client gets after a reload."""

import asyncio

APPROVAL_POLICY = "version: 1\nclients:\n  - {id: agent, state: approved}\n"
DENIAL_POLICY = APPROVAL_POLICY.replace("approved", "denied")


async def fetch_mode(client):
    response = await client.send_tool_call("get_icp")
    return "denied" if response.status == 403 else response.result["structuredContent"]["mode"]


async def wait_for_mode(client, mode):
    """Call a tool until the result is `mode`. A failed call during the reload fails the test."""
    async with asyncio.timeout(20):
        while await fetch_mode(client) != mode:
            await asyncio.sleep(0.02)


def write_in_place(path, text):
    path.write_text(text)


def rename_over(path, text):
    path.with_suffix(".new").write_text(text)
    path.with_suffix(".new").replace(path)


def swap_config_map(path, text):
    """Save as the kubelet does: `path` is a symlink through `..data`, which then gets a new target."""
    version_directory = path.parent / f"..{len(text)}"
    version_directory.mkdir()
    (version_directory / path.name).write_text(text)
    for link, target in [
        (path.parent / "..data", version_directory.name),
        *([] if path.is_symlink() else [(path, f"..data/{path.name}")]),
    ]:
        (path.parent / "..link").symlink_to(target)
        (path.parent / "..link").replace(link)

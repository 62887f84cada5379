"""Atomic replacement of the policy file, with concurrent and killed processes."""

import os
import shutil
import signal
import subprocess
import sys

import pytest
import yaml

from gateway.common import atomic_file
from gateway.config.load import load_snapshot
from gateway.policy.selector import ClientSelector
from tests.commands import run_clients

# Runs the CLI, and sends itself SIGKILL at the Nth call of the named `os` function.
SELF_KILLING_LAUNCHER = """
import os, signal, sys
from gateway.cli import app
name, calls = sys.argv.pop(1), iter(range(int(sys.argv.pop(1)) - 1, -1, -1))
real = getattr(os, name)
setattr(os, name, lambda *args: real(*args) if next(calls) else os.kill(os.getpid(), signal.SIGKILL))
app()
"""


def read_client_ids(site):
    return [entry["id"] for entry in yaml.safe_load(site.policy.read_text())["clients"]]


async def test_concurrent_edits_are_all_saved(site):
    original_ids = read_client_ids(site)
    command = [sys.executable, "-m", "gateway", "clients", "deny", "--unseen", "--config", site.config]
    async with atomic_file.lock_file(site.policy, 1):
        processes = [
            subprocess.Popen([*command, f"c{index}"], stdout=subprocess.DEVNULL) for index in range(4)
        ]
        with pytest.raises(subprocess.TimeoutExpired):
            processes[0].wait(2)
        assert read_client_ids(site) == original_ids
    assert [process.wait() for process in processes] == [0] * 4
    assert sorted(read_client_ids(site)) == sorted([*original_ids, "c0", "c1", "c2", "c3"])


@pytest.mark.parametrize(
    ("function", "call_count", "saved_ids"), [("fsync", 1, []), ("fsync", 2, ["interrupted"])]
)
def test_a_killed_edit_leaves_a_complete_file_and_no_lock(site, function, call_count, saved_ids):
    original_ids = read_client_ids(site)
    arguments = ["clients", "deny", "interrupted", "--config", site.config]
    killed = subprocess.run(
        [sys.executable, "-c", SELF_KILLING_LAUNCHER, function, str(call_count), *arguments]
    )
    assert (killed.returncode, read_client_ids(site)) == (-signal.SIGKILL, original_ids + saved_ids)
    assert run_clients(site, "deny", "next", "--unseen").exit_code == 0
    assert read_client_ids(site) == [*original_ids, *saved_ids, "next"]
    assert not list(site.policy.parent.glob("*.draft"))


def test_a_concurrent_change_by_a_text_editor_is_not_overwritten(site):
    site.policy.write_bytes(b"theirs")
    assert not atomic_file.replace_file(site.policy, b"what we read", b"ours")
    assert site.policy.read_bytes() == b"theirs"


def test_the_symlink_mode_and_owner_are_preserved(site):
    target_path = site.policy.rename(site.directory / "real.yaml")
    site.policy.symlink_to(target_path)
    target_path.chmod(0o640)
    owner = (1234, 5678) if os.getuid() == 0 else (os.getuid(), os.getgid())
    os.chown(target_path, *owner)
    run_clients(site, "deny", "acme")
    assert (site.policy.readlink(), read_client_ids(site)[-1]) == (target_path, "acme")
    for status in (target_path.stat(), target_path.with_name(".real.yaml.lock").stat()):
        assert (status.st_mode & 0o777, status.st_uid, status.st_gid) == (0o640, *owner)


def test_a_read_only_policy_prints_a_patch(site):
    site.policy.chmod(0o444)
    result = run_clients(site, "deny", "acme")
    assert (result.exit_code, result.stdout, "acme" in read_client_ids(site)) == (1, "", False)
    assert "   state: denied\n+- connector: acme\n+  id: acme\n+  state: denied\n" in result.stderr


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("final_newline", ["", "\n"])
def test_git_applies_the_patch_with_a_bom_and_any_line_ending(site, monkeypatch, newline, final_newline):
    text = f"\ufeffversion: 1\nclients:\n  - {{id: a, state: approved}}\t# caf\xe9\xa0{final_newline}"
    site.policy.write_bytes(text.replace("\n", newline).encode())
    site.policy.chmod(0o444)
    monkeypatch.chdir(site.directory)
    patch = run_clients(site, "deny", "acme").stderr_bytes
    site.policy.chmod(0o644)
    subprocess.run(["git", "apply", "--whitespace=nowarn"], input=patch, check=True)
    entry = load_snapshot(site.config).policy.file.clients[-1]
    assert (entry.selector, entry.state) == (ClientSelector("id", ("acme",)), "denied")


def test_an_unconditional_replace_creates_the_file_with_the_default_mode(tmp_path):
    target, reference = tmp_path / "target", tmp_path / "reference"
    reference.touch()
    for content in (b"first", b"second"):
        assert atomic_file.replace_file(target, None, content)
        assert (target.read_bytes(), target.stat().st_mode) == (content, reference.stat().st_mode)
    assert sorted(tmp_path.iterdir()) == [reference, target]

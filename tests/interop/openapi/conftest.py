"""A real Gitea on loopback with test data, in offline mode and with update checks disabled."""

import base64
import os
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import httpx2
import pytest

from tests.interop.programs import require_program
from tests.ports import allocate_port

APP_INI_TEMPLATE = """\
WORK_PATH = {directory}
I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
OFFLINE_MODE = true
DISABLE_SSH = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
SQLITE_TIMEOUT = 30000
[security]
INSTALL_LOCK = true
[cron.update_checker]
ENABLED = false
[indexer]
ISSUE_INDEXER_TYPE = db
[log]
LEVEL = Warn
"""


@dataclass
class Gitea:
    origin: str
    authorization: str
    http: httpx2.Client
    """A client for the API that bypasses the gateway."""

    def post(self, path, **body):
        return self.http.post(path, json=body).raise_for_status().json()


@pytest.fixture(scope="module")
def gitea(tmp_path_factory):
    directory, port = tmp_path_factory.mktemp("gitea"), allocate_port()
    (directory / "app.ini").write_text(APP_INI_TEMPLATE.format(directory=directory, port=port))
    program = Path(require_program("gitea")).resolve()
    command = [program, "--config", directory / "app.ini"]
    # The Gitea package bundles git in the same directory.
    env = os.environ | {"HOME": str(directory), "PATH": f"{program.parent}:{os.environ['PATH']}"}

    def run_gitea(*arguments):
        return subprocess.run(
            [*command, *arguments], env=env, check=True, capture_output=True, text=True
        ).stdout

    run_gitea("migrate")
    run_gitea(
        "admin", "user", "create", "--username=ann", "--email=ann@example.com", "--random-password", "--admin"
    )
    token = run_gitea(
        "admin", "user", "generate-access-token", "--username=ann", "--scopes=all", "--raw"
    ).split()[-1]
    origin, headers = f"http://127.0.0.1:{port}", {"Authorization": f"token {token}"}
    with (
        subprocess.Popen([*command, "web"], env=env) as process,
        httpx2.Client(base_url=f"{origin}/api/v1", headers=headers, timeout=60, trust_env=False) as http,
    ):
        try:
            wait_until_ready(http, process)
            gitea = Gitea(origin, headers["Authorization"], http)
            create_test_data(gitea)
            yield gitea
        finally:
            process.kill()


def wait_until_ready(http, process):
    deadline = time.monotonic() + 90
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(httpx2.TransportError):
            http.get("/version").raise_for_status()
            return
        time.sleep(0.1)
    pytest.fail("Gitea did not start")


def create_test_data(gitea):
    gitea.post("/orgs", username="acme")
    for name in ("shop", "inbox"):
        gitea.post("/user/repos", name=name, auto_init=True, default_branch="main")
    for path, text in {
        "docs/guide/café.md": "# Café\n",
        "meta.json": '{"_meta": {"mode": "sample"}}',
    }.items():
        gitea.post(f"/repos/ann/shop/contents/{path}", content=base64.b64encode(text.encode()).decode())
    gitea.post("/repos/ann/shop/branches", new_branch_name="fix/typo")
    gitea.post("/repos/ann/shop/tags", tag_name="v1.0")
    for number in range(1, 122):
        gitea.post("/repos/ann/shop/issues", title=f"Issue {number}", body="Some words. " * (number % 40))
    gitea.post("/repos/ann/shop/issues/1/comments", body="A comment.")

"""Runs `doctor` against a test gateway, and parses its output."""

import asyncio
import json
import time

import yaml
from aiohttp import web
from joserfc import jwt
from typer.testing import CliRunner

from gateway.cli import app
from tests.harness import READ_SCOPES

DISCOVERY_PATH = "/.well-known/openid-configuration"
OPAQUE_TOKEN = "ory_at_Zk3v9QxT1bLw8NcY5uHd2RsE.7mJp4GaV6oXi0KfB"
USER_CLAIMS = {
    "client_id": "approved",
    "sub": "user_alder",
    "scp": READ_SCOPES,
    "ext": {"workspace_id": "ws_alder"},
}


async def invoke_doctor(gateway, *options, stdin=None):
    arguments = ["doctor", "--config", str(gateway.site.config), *options]
    result = await asyncio.to_thread(CliRunner().invoke, app, arguments, stdin, catch_exceptions=False)
    return result.exit_code, result.output


class Report:
    def __init__(self, findings):
        self.findings = findings
        self.problems = [(f["step"], f["status"]) for f in findings if f["status"] in ("warn", "fail")]
        self.auth_block = next((f["auth_block"] for f in findings if f["auth_block"]), None)

    def get_statuses(self, step):
        return [finding["status"] for finding in self.findings if finding["step"] == step]

    def __getitem__(self, step):
        return " ".join(f"{f['message']} {f['fix']}" for f in self.findings if f["step"] == step)


async def run_doctor(gateway, token=None):
    exit_code, output = await invoke_doctor(
        gateway, "--json", *(["--token", "-"] if token else []), stdin=token
    )
    document = json.loads(output)
    failed = any(finding["status"] == "fail" for finding in document["findings"])
    assert (exit_code, document["ok"]) == (int(failed), not failed)
    assert not token or token[-16:] not in output
    return Report(document["findings"])


async def apply_auth_block(gateway, block):
    """Replace the config file's `auth` section with `block`, and reload."""
    other_sections = {k: v for k, v in yaml.safe_load(gateway.site.config.read_text()).items() if k != "auth"}
    gateway.site.config.write_text(yaml.safe_dump(other_sections) + block)
    await gateway.reload_files()
    assert gateway.gateway.reloader.last_result.problems == ()


def create_json_handler(body=None, status=200, **headers):
    async def handle_request(_request):
        return web.json_response(body, status=status, headers=headers)

    return handle_request


def sign_token(gateway, key=None, **claims):
    """Return a JWT with only `iss`, `exp` and `claims`."""
    key = key or gateway.issuer.key
    defaults = {"iss": gateway.issuer.url, "exp": int(time.time()) + 600}
    return jwt.encode({"alg": "RS256", "kid": key.kid}, defaults | claims, key)

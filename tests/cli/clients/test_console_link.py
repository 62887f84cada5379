"""The sign-in link that `clients console` prints."""

import pytest

from tests.browser import ADMIN_CONFIG
from tests.commands import run_clients
from tests.harness import deep_merge


def test_the_console_link_is_printed_while_the_policy_is_invalid(site):
    site.write_config({"admin": {"listen": "127.0.0.1:9"} | ADMIN_CONFIG["admin"]})
    site.write_policy("clients: [")
    assert run_clients(site, "console").stdout.startswith("http://127.0.0.1:9/sign-in?link=")


@pytest.mark.parametrize(
    ("overrides", "exit_code"), [({"webhook": {"url": "${UNSET}"}}, 0), ({"admin": {"token": "${UNSET}"}}, 1)]
)
def test_the_console_link_requires_only_the_admin_secrets(site, overrides, exit_code):
    site.write_config(deep_merge({"admin": {"listen": "127.0.0.1:9"} | ADMIN_CONFIG["admin"]}, overrides))
    result = run_clients(site, "console")
    assert (result.exit_code, "/sign-in?link=" in result.stdout) == (exit_code, not exit_code)

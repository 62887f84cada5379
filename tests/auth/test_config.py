"""Validation of issuer URLs and `auth.plain_http_hosts`."""

import pytest

from gateway.common.errors import ConfigError
from gateway.config.load import load_snapshot
from tests.harness import Site, deep_merge


@pytest.mark.parametrize(
    ("origin", "accepted"),
    [
        ("https://auth.invalid", True),
        ("http://localhost:9", True),
        ("http://[::1]:9", True),
        ("http://hydra.ory.svc:4445", True),
        ("http://[fd00::1]:4445", True),
        ("http://sub.hydra.ory.svc", False),
        ("http://auth.invalid", False),
        ("http://192.0.2.1", False),
        ("http://localhost.invalid", False),
        ("http://127.0.0.1.invalid", False),
    ],
)
def test_plain_http_is_accepted_only_for_loopback_and_plain_http_hosts(tmp_path, origin, accepted):
    site = Site(tmp_path)
    for changes in (
        {"auth": {"issuer": origin}},
        {"auth": {"introspection": {"url": origin}}},
        {"auth": {"registrations": {"type": "hydra", "url": origin}}},
        {"upstream": {"credential": {"type": "token_exchange", "url": origin}}},
    ):
        site.write_config(
            deep_merge(changes, {"auth": {"plain_http_hosts": ["Hydra.ory.svc", "[fd00:0::1]"]}})
        )
        if accepted:
            assert origin in repr(load_snapshot(site.config).config)
        else:
            with pytest.raises(ConfigError, match="plain_http_hosts"):
                load_snapshot(site.config)


@pytest.mark.parametrize("host", ["http://hydra", "hydra:4445", "*.svc", "a, b", "10.0.0.0/8"])
def test_plain_http_hosts_entry_must_be_one_host_name(tmp_path, host):
    site = Site(tmp_path)
    site.write_config({"auth": {"plain_http_hosts": [host]}})
    with pytest.raises(ConfigError, match="plain_http_hosts"):
        load_snapshot(site.config)

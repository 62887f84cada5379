import pytest

from gateway.common.errors import ConfigError
from gateway.config.load import load_snapshot


def test_a_resolver_is_an_ip_address_and_a_port(site):
    site.write_config({"applications": {"dns_resolvers": "[::1]:5353"}})
    assert load_snapshot(site.config).config.applications.dns_resolvers == (("::1", 5353),)
    for resolver in ("dns.example:53", "127.0.0.1"):
        site.write_config({"applications": {"dns_resolvers": [resolver]}})
        with pytest.raises(ConfigError, match="dns_resolvers"):
            load_snapshot(site.config)

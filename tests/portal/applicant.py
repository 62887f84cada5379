"""An HTTP client for the public pages, and a gateway's side of a test."""

import re
from uuid import uuid4

from yarl import URL

from tests.browser import Browser
from tests.harness import wait_until

ACME_URI = "https://acme.example/callback"
FORM = {
    "name": "Applicant's name",
    "contact": "dev@acme.example",
    "homepage": "https://acme.example/home",
    "privacy_policy": "https://acme.example/privacy",
    "purpose": "Applicant's purpose",
    "scopes": "read:signals",
}


def build_config(issuer, dns_port, **overrides):
    """Return a config that reads registrations, and whose resolver is on loopback."""
    return {
        "auth": {"registrations": {"type": "hydra", "url": issuer.url}},
        "applications": {"dns_resolvers": [f"127.0.0.1:{dns_port}"]},
    } | overrides


async def set_clients(gateway, *clients):
    gateway.site.write_policy({"approval_url": None, "clients": list(clients)})
    await gateway.reload_files()
    await wait_until(lambda: gateway.gateway.policy.base.content == gateway.site.policy.read_bytes())


def get_key(page):
    return page.url.query.get("key") or re.search(r'name="key" value="(\w+)"', page.html)[1]


def get_dns_records(page):
    names, values = (re.findall(f'data-field="{field}">([^<]+)', page.html) for field in ("name", "value"))
    return dict(zip(names, values, strict=True))


class Applicant:
    """A user of a connector that registers a client for each user."""

    def __init__(self, gateway, uris=(ACME_URI,), subject=None, workspace="ws_alder"):
        client_id = str(uuid4())
        gateway.issuer.add_client(client_id, redirect_uris=uris)
        self.gateway = gateway
        self.client = gateway.create_client(client_id, subject=subject or uuid4().hex, workspace=workspace)
        self.browser = Browser(gateway.session, gateway.site.origin)

    async def get_link(self):
        return URL((await self.client.call_tool("get_icp"))["cta"]["url"])

    async def get_notice(self):
        await self.gateway.gateway.services.prompts.refresh()
        return (await self.client.call_tool("get_icp"))["notice"]

    async def get(self, url):
        return await self.browser.send_request("GET", url)

    async def post(self, url, headers=None, **fields):
        return await self.browser.send_request("POST", url, data=fields, headers=headers)

    async def apply(self, **overrides):
        """Open the link of a sample result, submit its form, and return the next page."""
        page = await self.get(await self.get_link())
        return await self.post(page.url, **FORM | {"key": get_key(page)} | overrides)

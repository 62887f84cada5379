"""A webhook receiver on loopback, which verifies signatures with the `standardwebhooks` library."""

import asyncio
import json
from base64 import b64encode

import pytest
from aiohttp import web
from standardwebhooks import Webhook

from gateway.state.events import reconciler, sender
from tests.harness import wait_until

SECRET, NEW_SECRET = (f"whsec_{b64encode(byte * 32).decode()}" for byte in (b"a", b"b"))


class Receiver:
    def __init__(self, create_server):
        self._create_server = create_server
        self.server = self.url = None
        self.requests = []
        """The body and the headers of each request, as is `accepted` of those that got 200."""
        self.accepted = []
        self.get_status = lambda _body: 200

    async def start_server(self):
        """Listen at a new `url`."""
        self.server = await self._create_server(self.handle_request)
        self.url = str(self.server.make_url("/services/hook-secret"))

    async def handle_request(self, request):
        body = await request.read()
        self.requests.append((body, dict(request.headers)))
        if (status := self.get_status(body)) == "hang":
            await asyncio.Event().wait()
        if status == 200:
            self.accepted.append(self.requests[-1])
        return web.Response(status=status, headers={"Location": "/elsewhere"})

    @property
    def json_settings(self):
        return {"url": self.url, "format": "json", "secret": SECRET}

    def list_events(self, secret=SECRET):
        return [Webhook(secret).verify(body, headers) for body, headers in self.accepted]

    def list_connectors(self):
        return [event["data"]["connector"] for event in self.list_events()]

    def list_slack_lines(self):
        """Return the lines of each message, without its heading."""
        return [json.loads(body)["text"].splitlines()[1:] for body, _ in self.accepted]

    async def wait_for_events(self, count):
        await wait_until(lambda: len(self.accepted) >= count)
        return self.list_events()


@pytest.fixture
async def receiver(aiohttp_raw_server, monkeypatch):
    monkeypatch.setattr(sender, "POLL_SECONDS", 0.02)
    monkeypatch.setattr(sender, "MIN_BACKOFF_SECONDS", 0)
    monkeypatch.setattr(reconciler, "POLL_SECONDS", 0.02)
    receiver = Receiver(aiohttp_raw_server)
    await receiver.start_server()
    return receiver

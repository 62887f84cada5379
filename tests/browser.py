"""An HTTP client for the console: it keeps cookies, follows redirects and submits forms."""

import re
from dataclasses import dataclass
from html import unescape
from html.parser import HTMLParser

import aiohttp
import pytest
from yarl import URL

ADMIN_TOKEN = "an-admin-token-for-tests"
ADMIN_CONFIG = {"admin": {"token": ADMIN_TOKEN}}


class _FormParser(HTMLParser):
    """Collects `forms`: each form's action URL and default fields, by the last segment of that URL."""

    def __init__(self, html):
        super().__init__()
        self.forms, self._fields = {}, {}
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        attribute_values = dict(attributes)
        if tag == "form":
            self._fields = {}
            self.forms[URL(attribute_values["action"]).name] = (attribute_values["action"], self._fields)
        elif tag == "input" and "name" in attribute_values:
            is_checkbox = attribute_values.get("type") == "checkbox"
            if not is_checkbox or "checked" in attribute_values:
                value = attribute_values.get("value", "on" if is_checkbox else "")
                self._fields.setdefault(attribute_values["name"], []).append(value)


@dataclass
class Page:
    url: URL
    status: int
    headers: dict
    html: str

    @property
    def text(self):
        return " ".join(unescape(re.sub(r"<[^>]*>", "", self.html)).split())

    @property
    def reasons(self):
        """The id of each notice and error on the page."""
        return re.findall(r'data-reason="(\w+)"', self.html)

    @property
    def is_signed_in(self):
        return "sign-out" in _FormParser(self.html).forms

    def get_form_fields(self, form):
        return _FormParser(self.html).forms[form][1]


class Browser:
    def __init__(self, session, url):
        self.session, self.url = session, url

    async def send_request(self, method, path, **options):
        url = URL(self.url).join(URL(str(path), encoded=True))
        async with self.session.request(method, url, **options) as response:
            return Page(response.url, response.status, response.headers, await response.text())

    async def get(self, path="/", headers=None, **query):
        return await self.send_request("GET", path, params=query, headers=headers)

    async def submit(self, page, form, headers=None, **overrides):
        """Submit the page's `form`. `overrides` replaces fields, and a list gives a field several values."""
        action, fields = _FormParser(page.html).forms[form]
        fields |= {name: value if isinstance(value, list) else [value] for name, value in overrides.items()}
        data = [(name, value) for name, values in fields.items() for value in values]
        request_headers = {"Origin": self.url} if headers is None else headers
        return await self.send_request(
            "POST", page.url.join(URL(action, encoded=True)), data=data, headers=request_headers
        )

    async def submit_change(self, action, client_id=None, query=None, **overrides):
        """Submit the `action` form on the page of `client_id` or `query`, and confirm any review."""
        page = await self.get("/connector", **(query or {"client_id": client_id}))
        page = await self.submit(page, action, **overrides)
        return await self.submit(page, action) if page.reasons == ["review"] else page

    async def sign_in(self, token=ADMIN_TOKEN, name="Approver"):
        return await self.submit(await self.get("/sign-in"), "sign-in", token=token, actor=name)


@pytest.fixture
async def open_browser():
    """Return a function that opens a deployment's console in a new Browser, signed in by default."""
    sessions = []

    async def open_browser(deployment, signed_in=True, name="Approver"):
        connector = aiohttp.TCPConnector(force_close=True)  # New connections spread requests over workers.
        sessions.append(aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.CookieJar(unsafe=True)))
        browser = Browser(sessions[-1], deployment.admin_url)
        if signed_in:
            assert (await browser.sign_in(name=name)).is_signed_in
        return browser

    yield open_browser
    for session in sessions:
        await session.close()

"""A simulated browser that submits the issuer's login and consent forms."""

from html.parser import HTMLParser

import aiohttp
from aiohttp import web
from yarl import URL

PASSWORD = "any-password"


class _FormParser(HTMLParser):
    """Collects the fields that the first button of the page's first form would submit for `user`."""

    def __init__(self, page, user):
        super().__init__()
        self.action, self.fields, self._is_done = None, {}, False
        self._inputs = {"login": user, "username": user, "password": PASSWORD}
        self.feed(page)

    def handle_starttag(self, tag, attrs):
        attrs = dict(attrs)
        if tag == "form" and self.action is None:
            self.action = attrs.get("action", "")
        elif tag in ("input", "button") and self.action is not None and not self._is_done:
            self._is_done = (tag == "button" and attrs.get("type") != "button") or attrs.get(
                "type"
            ) == "submit"
            if name := attrs.get("name"):
                self.fields[name] = self._inputs.get(name) or attrs.get("value") or ""


async def complete_sign_in(url, user):
    """Return the issuer's final redirect URL, without fetching it."""
    url, form = URL(url, encoded=True), None
    jar = aiohttp.CookieJar(unsafe=True, quote_cookie=False)
    async with aiohttp.ClientSession(cookie_jar=jar) as browser:
        for _ in range(20):
            if not url.query.keys().isdisjoint({"code", "error"}):
                return url
            assert url.host == "127.0.0.1", f"the sign-in redirected to a non-loopback host: {url}"
            method = "GET" if form is None else "POST"
            async with browser.request(method, url, data=form, allow_redirects=False) as response:
                page = await response.text()
            for cookie in jar:
                # Browsers send Secure cookies to loopback, and Keycloak relies on it.
                cookie["secure"] = False
            if location := response.headers.get("Location"):
                url, form = url.join(URL(location, encoded=True)), None
            else:
                parser = _FormParser(page, user)
                assert parser.action is not None, page
                url, form = url.join(URL(parser.action, encoded=True)), parser.fields
    raise AssertionError(f"the sign-in exceeded 20 requests: {url}")


class User:
    """`app` accepts an authorization URL by POST, and returns the final redirect URL."""

    def __init__(self, name):
        self.name, self.url, self.sign_in_count = name, None, 0
        self.app = web.Application()
        self.app.router.add_post("/", self._handle_sign_in)

    async def _handle_sign_in(self, request):
        self.sign_in_count += 1
        return web.Response(text=str(await complete_sign_in(await request.text(), self.name)))

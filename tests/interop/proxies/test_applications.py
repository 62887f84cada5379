from yarl import URL

from tests.browser import Browser
from tests.portal.applicant import FORM, get_key


async def test_pages_are_routed_and_the_private_key_is_not_logged(
    start_proxied_gateway, proxy, api, tmp_path, capfd
):
    proxied = await start_proxied_gateway(proxy, policy={"approval_url": None}, spawned=True)
    browser = Browser(proxied.session, proxied.origin)
    link = URL((await proxied.create_client("acme").call_tool("get_icp"))["cta"]["url"])
    page = await browser.send_request("POST", link, data=FORM)
    stylesheet = await browser.get(page.url.join(URL("apply/console.css")))
    assert (page.reasons, stylesheet.headers["Content-Type"], api.requests) == (["submitted"], "text/css", [])

    await proxied.gateway.stop()
    assert (await browser.send_request("GET", page.url)).status == 502
    await browser.get("/mcp/apply")  # The proxy has logged the previous request by the end of this one.
    logs = [
        *capfd.readouterr(),
        proxied.gateway.read_log(),
        *(each.read_text() for each in tmp_path.glob("*.log")),
    ]
    assert get_key(page) not in str(logs)

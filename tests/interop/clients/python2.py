"""Runs a job with the official Python client, 2.x."""

import asyncio
import json
import sys

import httpx2
from mcp import Client
from mcp.client.oauth import BearerAuth, BrowserAuth, InMemoryOAuthStore, OAuthApp
from mcp.client.streamable_http import streamable_http_client


def create_oauth_provider(job):
    """Use the desktop flow, or the hosted flow if `job` has a `redirect_uri`."""

    async def get_callback_url(url):
        async with httpx2.AsyncClient(timeout=30) as http:
            return (await http.post(job["user"], content=url)).text

    async def open_url(url):
        async with httpx2.AsyncClient(timeout=30) as http:
            await http.get(await get_callback_url(url))

    async def authorize(auth, challenge):
        await auth.finish_authorization(
            await get_callback_url((await auth.start_authorization(challenge)).url)
        )

    if "redirect_uri" not in job:
        return BrowserAuth("Python 2.x", open_url=open_url).for_server(job["url"])
    uri = job["redirect_uri"] + "/{issuer_hash}"  # This client requires a path for each issuer.
    app = OAuthApp(
        "Python 2.x", store=InMemoryOAuthStore(), redirect_uri=uri, authorization_handler=authorize
    )
    return app.auth(job["url"], user_id="user")


def dump_model(model):
    return model.model_dump(mode="json", by_alias=True, exclude_unset=True)


async def main(job):
    authorizations = []

    async def record_authorization(request):
        authorizations.append(request.headers.get("Authorization"))

    auth = BearerAuth(job["token"]) if job["token"] else create_oauth_provider(job)
    async with (
        httpx2.AsyncClient(auth=auth, timeout=30, event_hooks={"request": [record_authorization]}) as http,
        Client(streamable_http_client(job["url"], http_client=http), mode=job["mode"]) as client,
    ):
        pages = [await client.list_tools()]
        while cursor := pages[-1].next_cursor:
            pages.append(await client.list_tools(cursor=cursor))
        first_token = authorizations[-1].removeprefix("Bearer ")
        if job.get("refresh"):
            await auth.refresh()
        return {
            "first_token": first_token,
            "revision": client.protocol_version,
            "tools": [dump_model(tool) for page in pages for tool in page.tools],
            "results": [dump_model(await client.call_tool(*call)) for call in job["calls"]],
            "token": authorizations[-1].removeprefix("Bearer "),
        }


if __name__ == "__main__":
    json.dump(asyncio.run(main(json.load(sys.stdin))), sys.stdout)

"""Runs a job with the official Python client, 1.x. It needs an environment of its own."""

import asyncio
import json
import sys
import time

import httpx
from mcp import ClientSession
from mcp.client.auth import OAuthClientProvider
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.auth import OAuthClientMetadata
from mcp.types import PaginatedRequestParams


class Storage:
    tokens = client = None

    async def get_tokens(self):
        return self.tokens

    async def set_tokens(self, tokens):
        self.tokens = tokens

    async def get_client_info(self):
        return self.client

    async def set_client_info(self, client):
        self.client = client


def create_oauth_provider(job, storage):
    callback_parameters = {}

    async def handle_redirect(url):
        async with httpx.AsyncClient(timeout=30) as http:
            callback_parameters.update(httpx.URL((await http.post(job["user"], content=url)).text).params)

    async def get_authorization_code():
        return callback_parameters["code"], callback_parameters["state"]

    redirect_uri = job.get("redirect_uri", "http://127.0.0.1/callback")
    metadata = OAuthClientMetadata(client_name="Python 1.x", redirect_uris=[redirect_uri])
    return OAuthClientProvider(job["url"], metadata, storage, handle_redirect, get_authorization_code)


def dump_model(model):
    return model.model_dump(mode="json", by_alias=True, exclude_unset=True)


async def main(job):
    storage = Storage()
    if job["token"]:
        credential = {"headers": {"Authorization": f"Bearer {job['token']}"}}
    else:
        credential = {"auth": create_oauth_provider(job, storage)}
    async with (
        httpx.AsyncClient(timeout=30, **credential) as http,
        streamable_http_client(job["url"], http_client=http) as (read, write, _),
        ClientSession(read, write) as client,
    ):
        initialize_result = await client.initialize()
        pages = [await client.list_tools()]
        while cursor := pages[-1].nextCursor:
            pages.append(await client.list_tools(params=PaginatedRequestParams(cursor=cursor)))
        first_token = job["token"] or storage.tokens.access_token
        if job.get("refresh"):
            http.auth.context.token_expiry_time = time.time() - 1
        return {
            "first_token": first_token,
            "revision": initialize_result.protocolVersion,
            "tools": [dump_model(tool) for page in pages for tool in page.tools],
            "results": [dump_model(await client.call_tool(*call)) for call in job["calls"]],
            "token": job["token"] or storage.tokens.access_token,
        }


if __name__ == "__main__":
    json.dump(asyncio.run(main(json.load(sys.stdin))), sys.stdout)

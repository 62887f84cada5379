"""The official Python SDK's low-level server: stateless, JSON responses, cached token checks and no logs."""

import sys
from functools import cache

import aiohttp
import jwt
import orjson
import uvicorn
from mcp.server.auth.provider import AccessToken
from mcp.server.auth.settings import AuthSettings
from mcp.server.lowlevel import Server
from mcp_types import CallToolRequestParams, CallToolResult, ListToolsResult, TextContent, Tool
from yarl import URL

PORT, API, ISSUER, AUDIENCE = sys.argv[1:]
SIGNALS = URL(f"{API}/api/v1/signals")
ARGUMENTS = {"type": "object", "properties": {"limit": {"type": "integer", "minimum": 1, "maximum": 10_000}}}
TOOLS_LIST = ListToolsResult(tools=[Tool(name="list_signals", input_schema=ARGUMENTS)])


class CachingVerifier:
    def __init__(self) -> None:
        self._key = jwt.PyJWKClient(f"{ISSUER}/jwks.json").get_signing_keys()[0]
        self._cache: dict[str, AccessToken] = {}

    async def verify_token(self, token: str) -> AccessToken:
        if token not in self._cache:
            claims = jwt.decode(token, self._key, ["RS256"], audience=AUDIENCE, issuer=ISSUER)
            self._cache[token] = AccessToken(
                token=token, client_id=claims["client_id"], scopes=claims["scp"], expires_at=claims["exp"]
            )
        return self._cache[token]


@cache
def get_session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar())


async def list_tools(_context: object, _params: object) -> ListToolsResult:
    return TOOLS_LIST


async def call_tool(_context: object, params: CallToolRequestParams) -> CallToolResult:
    async with get_session().get(SIGNALS, params=params.arguments) as response:
        result = orjson.loads(await response.read())
    result.update(result.pop("_meta"))
    block = TextContent(type="text", text=orjson.dumps(result).decode())
    return CallToolResult(content=[block], structured_content=result)


server = Server(
    "python-sdk", on_list_tools=list_tools, on_call_tool=call_tool, get_tool_input_schema=lambda _: ARGUMENTS
)
auth = AuthSettings.model_validate({"issuer_url": ISSUER, "resource_server_url": AUDIENCE})
app = server.streamable_http_app(
    stateless_http=True, json_response=True, auth=auth, token_verifier=CachingVerifier()
)
uvicorn.run(
    app,
    host="127.0.0.1",
    port=int(PORT),
    loop="uvloop",
    http="httptools",
    access_log=False,
    log_level="error",
)

"""FastMCP's `from_openapi` with its own JWT verifier: stateless, JSON responses, no output checks or logs."""

import json
import sys
from pathlib import Path

import httpx2
import uvicorn
from fastmcp import FastMCP
from fastmcp.server.auth import RemoteAuthProvider
from fastmcp.server.auth.providers.jwt import JWTVerifier
from pydantic import AnyHttpUrl

PORT, API, ISSUER, AUDIENCE = sys.argv[1:]

tokens = JWTVerifier(issuer=ISSUER, audience=AUDIENCE, jwks_uri=f"{ISSUER}/jwks.json")
bridge = FastMCP.from_openapi(
    json.loads(Path(__file__).with_name("openapi.json").read_bytes()),
    client=httpx2.AsyncClient(base_url=API),
    auth=RemoteAuthProvider(tokens, [AnyHttpUrl(ISSUER)], base_url=AUDIENCE.removesuffix("/mcp")),
    validate_output=False,
)
app = bridge.http_app(json_response=True, stateless_http=True)
uvicorn.run(
    app,
    host="127.0.0.1",
    port=int(PORT),
    loop="uvloop",
    http="httptools",
    access_log=False,
    log_level="error",
)

"""The immutable state that the request path derives from the config files and the blocks.

A reload or a new block builds a complete new generation, which is installed by one assignment. A request uses
the generation that produced its decision.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import aiohttp
from yarl import URL

from gateway.auth.jwks import JwksCache
from gateway.auth.verifier import Verifier
from gateway.config.model import Config, Limits
from gateway.config.snapshot import Snapshot
from gateway.mcp.discovery import DiscoveryHandler
from gateway.policy.blocks import Block
from gateway.policy.effective import EffectivePolicy
from gateway.policy.workspace_denials import DenialIndex
from gateway.samples.provider import SampleProvider
from gateway.server.challenges import Challenges
from gateway.server.transport import get_allowed_origins
from gateway.upstream.api import ApiClient
from gateway.upstream.http_client import Connections

METADATA_PATH = "/.well-known/oauth-protected-resource"
ISSUER_METADATA_PATH = "/.well-known/oauth-authorization-server"
REGISTRATION_SUBPATH = "/register"
APPLICATION_SUBPATHS = ("/apply", "/application", "/apply/console.css", "/apply/icon.svg")
MAX_UNAPPROVED_BYTES = 64 << 10

Route = Literal[
    "mcp",
    "metadata",
    "issuer_metadata",
    "registration",
    "applications",
    "forward_auth",
    "health",
    "readiness",
]


@dataclass(frozen=True, slots=True, kw_only=True)
class Generation:
    snapshot: Snapshot
    policy: EffectivePolicy
    routes: Mapping[str, Route]
    origins: frozenset[str]
    unapproved_limits: Limits
    verifier: Verifier
    challenges: Challenges
    discovery: DiscoveryHandler
    api: ApiClient
    api_path_prefix: str
    samples: SampleProvider
    apply_url: str


def build_generation(
    snapshot: Snapshot,
    blocks: Sequence[Block],
    previous: Generation | None,
    *,
    denials: DenialIndex,
    keys: JwksCache,
    session: aiohttp.ClientSession,
    connections: Connections,
) -> Generation:
    """Build a generation. Reuse the caches of `previous` unless the config or `claim_paths` changed."""
    config, tools = snapshot.config, snapshot.tools
    policy = EffectivePolicy(snapshot.policy, blocks, snapshot.deferred, denials)
    reusable = previous if previous and previous.snapshot.config is config else None
    if reusable and reusable.policy.claim_paths == policy.claim_paths:
        verifier = reusable.verifier
    else:
        previous_verifier = previous.verifier if previous else None
        verifier = Verifier(
            config.auth,
            config.audiences,
            policy.claim_paths,
            keys,
            session,
            previous_verifier,
            config.trusted_proxies,
        )
    unapproved_bytes = min(config.limits.request_bytes, MAX_UNAPPROVED_BYTES)
    return Generation(
        snapshot=snapshot,
        policy=policy,
        routes=_build_routes(config),
        origins=get_allowed_origins(config),
        unapproved_limits=config.limits.model_copy(update={"request_bytes": unapproved_bytes}),
        verifier=verifier,
        challenges=reusable.challenges if reusable else Challenges(snapshot),
        discovery=reusable.discovery if reusable else _build_discovery_handler(snapshot),
        api=reusable.api if reusable else ApiClient(config.upstream, config.limits, connections, session),
        api_path_prefix=URL(config.upstream.base_url).raw_path.rstrip("/"),
        samples=SampleProvider(tools.samples),
        apply_url=f"{config.resource}/apply",
    )


def _build_discovery_handler(snapshot: Snapshot) -> DiscoveryHandler:
    advertised_names = snapshot.config.auth.scopes.to_advertised_names
    tools = [(tool.build_definition(advertised_names), tool.scopes) for tool in snapshot.tools.values()]
    return DiscoveryHandler(tools, snapshot.config.instructions)


def _build_routes(config: Config) -> dict[str, Route]:
    routes: dict[str, Route] = {}
    for path in ("/mcp", URL(config.resource).path.rstrip("/")):
        routes[path] = routes[f"{path}/"] = "mcp"
        for subpath in APPLICATION_SUBPATHS:
            routes[path + subpath] = "applications"
        if config.auth.registrations and config.auth.registrations.open:
            routes[path + REGISTRATION_SUBPATH] = "registration"
        for metadata_path in (METADATA_PATH, METADATA_PATH + path):
            routes[metadata_path] = routes[f"{metadata_path}/"] = "metadata"
    routes[ISSUER_METADATA_PATH] = "issuer_metadata"
    routes["/forward-auth"], routes["/healthz"], routes["/readyz"] = "forward_auth", "health", "readiness"
    return routes

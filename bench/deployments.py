"""Writes the shipped configuration with loopback addresses, and with limits that the load cannot reach."""

import asyncio
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import orjson
import yaml

from bench import github
from bench.backend import AUDIENCE, REDIRECT_URI, ROWS_IN_5_MB
from bench.environments import ROOT
from gateway.policy.blocks import Block
from gateway.policy.selector import ClientSelector
from gateway.state.location import StateLocation
from gateway.state.store import Store

HIDDEN_FIELDS = ["person.linkedinUrl", "postPreview"]
_NAMED_CLIENTS = [
    {"redirect_uris": [REDIRECT_URI], "state": "approved"},
    {"redirect_uris": ["https://lookalike.example/callback"], "state": "denied"},
    {"id": "narrow", "state": "approved", "scopes": ["read:signals"]},
    {"id": "denied", "state": "denied"},
    {"id": "hidden", "state": "approved", "hide": HIDDEN_FIELDS},
    {"id": "throttled", "state": "approved", "rate_limits": {"live": "1/day"}},
    {"id_pattern": "https://connector.example/*/client.json", "state": "approved"},
]


def _read_shipped_config(name: str) -> Any:
    return yaml.safe_load((ROOT / "config" / name).read_bytes())


def _dump_yaml(value: Any) -> str:
    """Avoid YAML aliases, which would make a large file faster to parse than a real one."""
    return yaml.dump(orjson.loads(orjson.dumps(value)), Dumper=yaml.CSafeDumper, sort_keys=False)


def _build_policy_entry(index: int) -> dict[str, Any]:
    selectors: list[dict[str, Any]] = [
        {"id": f"connector-{index}"},
        {"id_pattern": f"https://vendor-{index}.example/*/client.json"},
        {"claims": {"ext.connector": f"vendor-{index}"}},
    ]
    return selectors[index % 3] | {
        "name": f"Vendor {index}",
        "state": "approved" if index % 10 else "denied",
    }


@dataclass(frozen=True)
class Deployment:
    entry_count: int = 0
    """The policy is padded to this size with ids, patterns and claims."""
    tool_count: int = 0
    """The catalog is padded to this size with copies of the shipped tools."""
    github: bool = False
    """Whether GitHub's tools are served beside the shipped ones."""
    block_count: int = 10
    """The number of blocks in the state store. None matches a caller."""
    untruncated: bool = False
    shipped_rate_limits: bool = False
    worker_count: int = 1
    writes: bool = False
    """Whether the shipped catalog with write tools is served too."""
    tls: bool = False
    """Whether the API is reached over TLS."""
    hydra_urls: tuple[str, str] | None = None
    """The public and admin URLs of a Hydra that replaces the backend as the issuer."""

    def write_files(
        self, directory: Path, backend_url: str, port: int, admin_port: int, api_url: str | None = None
    ) -> Path:
        shutil.copytree(ROOT / "sample_data", directory / "sample_data")
        config = _read_shipped_config("gateway.yaml") | {
            "listen": f"127.0.0.1:{port}",
            "admin": {"listen": f"127.0.0.1:{admin_port}"},
            "public_url": AUDIENCE,
            "state": "../state/gateway.sqlite3",
            "workers": self.worker_count,
            "drain_seconds": 0,
        }
        issuer_url, admin_url = self.hydra_urls or (backend_url, backend_url)
        config["auth"] |= {
            "issuer": issuer_url,
            "audiences": [AUDIENCE],
            "introspection": {"url": f"{admin_url}/admin/oauth2/introspect", "all_tokens": False},
            "registrations": {"type": "hydra", "url": admin_url, "open": True},
        }
        config["upstream"]["base_url"] = api_url or backend_url
        if self.writes:
            config["tools"] = ["tools.yaml", str(ROOT / "config/tools-intelligence.yaml")]
        if self.github:
            shutil.copytree(
                github.import_catalog() / "sample_data", directory / "sample_data", dirs_exist_ok=True
            )
            config["tools"] = ["tools.yaml", str(github.import_catalog() / "tools.yaml")]
        config["limits"] = {"result_bytes": 16 << 20 if self.untruncated else 100_000}  # 100 rows fit.
        with ThreadPoolExecutor(1) as executor:  # The calling thread may be running an event loop.
            executor.submit(asyncio.run, self._store_blocks(directory / "state/gateway.sqlite3")).result()
        (directory / "config").mkdir()
        shutil.copy(ROOT / "config/connectors.yaml", directory / "config")
        for name, text in (
            ("gateway", _dump_yaml(config)),
            ("policy", self.render_policy()),
            ("tools", self._render_catalog()),
        ):
            (directory / f"config/{name}.yaml").write_text(text, "utf-8")
        return directory / "config/gateway.yaml"

    def render_policy(self, *extra_entries: dict[str, str]) -> str:
        policy = _read_shipped_config("policy.yaml")
        policy["clients"] = [
            *map(_build_policy_entry, range(self.entry_count - len(_NAMED_CLIENTS))),
            *_NAMED_CLIENTS,
            *extra_entries,
        ]
        if not self.shipped_rate_limits:
            policy["rate_limits"] = dict.fromkeys(("live", "sample"), "100000000/minute")
        return _dump_yaml(policy)

    async def _store_blocks(self, path: Path) -> None:
        store = Store(StateLocation(path))
        for index in range(self.block_count):
            await store.blocks.add(Block(ClientSelector.from_id(f"blocked-{index}")))
        await store.close()

    def _render_catalog(self) -> str:
        tools = _read_shipped_config("tools.yaml")["tools"]
        tools[0]["arguments"]["limit"]["schema"]["maximum"] = ROWS_IN_5_MB  # So that a call can ask for 5 MB.
        copies = [tools[n % len(tools)] | {"name": f"tool_{n}"} for n in range(self.tool_count - len(tools))]
        return _dump_yaml({"tools": copies + tools})

"""Starts the servers that are compared: the gateway through `serve`, its peers and the bare proxy."""

import re
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from bench.backend import AUDIENCE, CA_FILE, NGINX_MAIN_TEMPLATE, Backend
from bench.deployments import Deployment
from bench.environments import PEERS_DIRECTORY, ROOT, TOOLS_DIRECTORY, Interpreter
from bench.processes import LOAD_CORE, SERVER_CORE, Process, find_free_port, send_http_request, start_server

FLOOR, FASTMCP, PYTHON_SDK = "floor", "fastmcp", "python-sdk"
TYPESCRIPT, GO, RUST = "typescript-sdk", "go-sdk", "rust-sdk"
PEER_PROGRAMS = {
    RUST: TOOLS_DIRECTORY / "rust/release/rust-sdk",
    GO: TOOLS_DIRECTORY / "go-sdk",
    TYPESCRIPT: PEERS_DIRECTORY / "typescript_sdk.mjs",
    PYTHON_SDK: PEERS_DIRECTORY / "python_sdk.py",
    FASTMCP: PEERS_DIRECTORY / "fastmcp_openapi.py",
    FLOOR: PEERS_DIRECTORY / "floor.py",
}
PEER_TITLES = {
    RUST: "Rust SDK",
    GO: "Go SDK",
    TYPESCRIPT: "TypeScript SDK",
    PYTHON_SDK: "Python SDK",
    FASTMCP: "FastMCP",
    FLOOR: "A bare aiohttp proxy, with no MCP",
}


@dataclass(eq=False)
class Server:
    name: str
    port: int
    process: Process


@dataclass(eq=False)
class Gateway(Server):
    admin_port: int
    policy_path: Path

    def fetch_outcome_counts(self) -> Counter[str]:
        """Read /metrics: calls by mode or outcome, refusals, dropped log lines and state errors."""
        counts = Counter[str]()
        for family in text_string_to_metric_families(
            send_http_request(self.admin_port, "/metrics")[1].decode()
        ):
            for name, labels, value, *_ in family.samples:
                if name == "gateway_tool_calls_total":
                    counts[labels["mode" if labels["outcome"] == "ok" else "outcome"]] += int(value)
                elif name == "gateway_rest_requests_total":
                    counts[f"rest_{labels['outcome']}"] += int(value)
                elif name == "gateway_refusals_total":
                    counts[labels["reason"]] += int(value)
                elif name in ("gateway_log_lines_dropped_total", "gateway_state_errors_total"):
                    counts[name] += int(value)
        return counts


@dataclass
class Harness:
    """One run's options, and its peers. They run until `stack` closes, so they warm up only once."""

    backend: Backend
    directory: Path
    stack: ExitStack
    pythons: list[Interpreter]
    peer_names: list[str]
    rounds: int | None
    _peers: dict[str, Server] = field(default_factory=dict)

    def get_or_start_peer(self, name: str) -> Server:
        """Python peers use the newest interpreter, so none is slower than the gateway's."""
        if name not in self._peers:
            port, url = find_free_port(), self.backend.url
            program = PEER_PROGRAMS[name]
            runner = (
                [max(self.pythons).install_peers()]
                if program.suffix == ".py"
                else ["node"] * (name == TYPESCRIPT)
            )
            command = (*runner, program, str(port), url, url, AUDIENCE)
            process = self.stack.enter_context(
                start_server(command, SERVER_CORE, port, self.directory / f"{name}.log")
            )
            self._peers[name] = Server(name, port, process)
        return self._peers[name]

    @contextmanager
    def start_gateway(self, python: Interpreter, deployment: Deployment) -> Iterator[Gateway]:
        with tempfile.TemporaryDirectory(dir=self.directory) as directory:
            port, admin_port = find_free_port(), find_free_port()
            api_url = self.backend.tls_url if deployment.tls else None
            launcher = ["env", f"SSL_CERT_FILE={self.directory / CA_FILE}"] if deployment.tls else []
            config_path = deployment.write_files(Path(directory), self.backend.url, port, admin_port, api_url)
            command = (*launcher, python.install_gateway(), "serve", "--config", config_path)
            with start_server(command, SERVER_CORE, port, Path(directory, "audit.log")) as process:
                yield Gateway(
                    f"gateway on {python}", port, process, admin_port, config_path.with_name("policy.yaml")
                )


@contextmanager
def start_front_proxy(harness: Harness, gateway: Gateway) -> Iterator[int]:
    """Run nginx on deploy/nginx.conf without TLS, and yield its port."""
    port, directory = find_free_port(), gateway.policy_path.parent
    nginx_config = re.sub(r"(?m)^ *ssl_.*", "", (ROOT / "deploy/nginx.conf").read_text())
    nginx_config = nginx_config.replace("8079", str(find_free_port()))
    for shipped, local in {":8080": gateway.port, ":3000": harness.backend.port}.items():
        nginx_config = nginx_config.replace(shipped, f":{local}")
    nginx_config = nginx_config.replace("443 ssl", f"127.0.0.1:{port}")
    (directory / "nginx.conf").write_text(NGINX_MAIN_TEMPLATE % nginx_config)
    with start_server(
        ["nginx", "-e", "stderr", "-p", directory, "-c", "nginx.conf"],
        LOAD_CORE,
        port,
        directory / "nginx.log",
    ):
        yield port

"""A real kube-apiserver on loopback, and a fake kubelet that runs its pods as processes."""

import asyncio
import base64
import json
import os
import secrets
import shlex
import subprocess
import sys
from contextlib import AsyncExitStack, asynccontextmanager
from itertools import chain

from joserfc.jwk import RSAKey

from tests.harness import ROOT
from tests.interop.programs import require_program, run_program, start_process
from tests.interop.proxies.proxies import make_certificate
from tests.ports import allocate_port

DISCARD_OUTPUT = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


class Cluster:
    def __init__(self, directory, port, token):
        self._options = (
            *(f"--server=https://127.0.0.1:{port}", f"--token={token}", f"--kubeconfig={os.devnull}"),
            *(f"--certificate-authority={directory}/fullchain.pem", f"--cache-dir={directory}/cache"),
        )

    async def try_kubectl(self, *arguments):
        return await run_program(require_program("kubectl"), *self._options, *arguments)

    async def run_kubectl(self, *arguments):
        result = await self.try_kubectl(*arguments)
        assert result.status == 0, result
        return result

    async def run_shell(self, command):
        """Run a kubectl command line from the docs against this cluster."""
        result = await run_program("bash", "-c", f"{command} {shlex.join(self._options)}")
        assert result.status == 0, result

    async def get_resource(self, kind, name):
        return json.loads((await self.run_kubectl("get", kind, name, "--output=json")).stdout)


@asynccontextmanager
async def start_cluster(directory):
    client_url, peer_url = (f"http://127.0.0.1:{allocate_port()}" for _ in range(2))
    port, token, certificate = allocate_port(), secrets.token_hex(), await make_certificate(directory)
    (directory / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    (directory / "accounts.pem").write_bytes(RSAKey.generate_key(2048).as_pem(private=True))
    etcd_options = (
        *(
            f"--data-dir={directory}/etcd",
            f"--listen-client-urls={client_url}",
            f"--advertise-client-urls={client_url}",
        ),
        *(f"--listen-peer-urls={peer_url}", f"--initial-advertise-peer-urls={peer_url}"),
        f"--initial-cluster=default={peer_url}",
    )
    apiserver_options = (
        *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", f"--secure-port={port}"),
        *(f"--etcd-servers={client_url}", "--endpoint-reconciler-type=none"),
        *(f"--tls-cert-file={certificate}", f"--tls-private-key-file={directory}/privkey.pem"),
        *(f"--token-auth-file={directory}/tokens.csv", "--service-cluster-ip-range=10.0.0.0/24"),
        *(f"--service-account-{use}-file={directory}/accounts.pem" for use in ("key", "signing-key")),
        f"--service-account-issuer=https://127.0.0.1:{port}",
    )
    cluster = Cluster(directory, port, token)
    async with (
        start_process(require_program("etcd"), *etcd_options, **DISCARD_OUTPUT),
        start_process(require_program("kube-apiserver"), *apiserver_options, **DISCARD_OUTPUT) as server,
    ):
        try:
            async with asyncio.timeout(180):
                while (await cluster.try_kubectl("get", "namespace", "default")).status:
                    assert server.returncode is None, "kube-apiserver exited"
                    await asyncio.sleep(0.5)
            await cluster.run_kubectl("apply", "--filename", ROOT / ".tools/httproutes.yaml")
            await cluster.run_kubectl("wait", "--for=condition=Established", "crd", "--all")
            yield cluster
        finally:
            server.kill()  # A graceful stop takes up to a minute.


class Pod:
    """The gateway and the proxy of a pod, with their volumes under `root` and their ports on loopback."""

    def __init__(self, cluster, spec, root, replacements):
        self._cluster, self._spec, self._root = cluster, spec, root
        self._containers = {container["name"]: container for container in spec["containers"]}
        ports = (port for name in ("gateway", "proxy") for port in self._containers[name]["ports"])
        self.ports, self._replacements = {}, dict(replacements)
        for port in ports:
            local_port = self.ports[port["name"]] = allocate_port()
            for host in ("0.0.0.0", "127.0.0.1"):
                self._replacements[f"{host}:{port['containerPort']}"] = f"127.0.0.1:{local_port}"
        self.admin_url = f"http://127.0.0.1:{self.ports['admin']}"
        self._replacements |= {"/run/": f"{root}/run/", "admin off": "admin off\n\tdefault_bind 127.0.0.1"}

    async def sync_volumes(self):
        """Replace each volume's files as the kubelet does, by switching the symbolic link `..data`."""
        volumes = {volume["name"]: volume for volume in self._spec["volumes"]}
        for mount in chain(*(container.get("volumeMounts", ()) for container in self._containers.values())):
            assert "subPath" not in mount
            directory = self._root / mount["mountPath"].lstrip("/")
            version = directory / f"..{secrets.token_hex(4)}"
            version.mkdir(parents=True)
            files = await self._read_volume_files(volumes[mount["name"]])
            for name, text in files.items():
                (version / name).write_text(text)
            (directory / "..data_tmp").symlink_to(version.name)
            (directory / "..data_tmp").replace(directory / "..data")
            for name in files.keys() - {path.name for path in directory.iterdir()}:
                (directory / name).symlink_to(f"..data/{name}")

    @asynccontextmanager
    async def start_containers(self):
        await self.sync_volumes()
        for name in ("config", "sample_data"):  # The image has these in /app.
            (self._root / "app" / name).symlink_to(ROOT / name)
        variables = {variable["name"]: variable["value"] for variable in self._containers["proxy"]["env"]}
        assert variables["SITE_ADDRESS"] == f":{self._containers['proxy']['ports'][0]['containerPort']}"
        variables |= {"SITE_ADDRESS": f":{self.ports['http']}", "XDG_DATA_HOME": f"{self._root}/data"}
        gateway = sys.executable, "-m", "gateway", *self._containers["gateway"]["args"]
        caddy = require_program("caddy"), "run", "--config", self._root / "etc/caddy/Caddyfile"
        async with AsyncExitStack() as stack:
            for process in (
                start_process(*gateway, cwd=self._root / "app"),
                start_process(*caddy, env=variables),
            ):
                stack.callback((await stack.enter_async_context(process)).kill)
            yield self

    async def _read_volume_files(self, volume):
        if "secret" in volume:
            data = (await self._cluster.get_resource("secret", volume["secret"]["secretName"]))["data"]
            return {name: base64.b64decode(value).decode() for name, value in data.items()}
        if "configMap" in volume:
            data = (await self._cluster.get_resource("configmap", volume["configMap"]["name"]))["data"]
            return {name: self._apply_replacements(text) for name, text in data.items()}
        return {}

    def _apply_replacements(self, text):
        for shipped, local in self._replacements.items():
            text = text.replace(shipped, local)
        return text

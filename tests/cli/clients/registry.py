"""Drives a gateway whose clients register with its issuer."""

from tests.commands import (
    call_and_wait_until_recorded,
    list_clients_as_json,
    read_policy_entries,
    run_clients_in_thread,
)

ACME = "https://acme.example/cb"
ACME_SECOND = "https://acme.example/second"
EVIL = "https://evil.example/cb"
CLAUDE = "https://claude.ai/api/mcp/auth_callback"


class Registry:
    def __init__(self, gateway):
        self.gateway = gateway

    @property
    def entries(self):
        return read_policy_entries(self.gateway.site)

    def add_client(self, client_id, *uris, **fields):
        self.gateway.issuer.add_client(client_id, redirect_uris=list(uris), **{"name": "An app"} | fields)

    async def register_and_call(self, client_id, *uris, workspace="ws_alder", **fields):
        self.add_client(client_id, *uris, **fields)
        await call_and_wait_until_recorded(
            self.gateway, client_id, subject=f"user_{client_id}", workspace=workspace
        )

    async def fetch_modes(self, *client_ids, **claims):
        """Return each client's mode, or its HTTP status."""
        modes = []
        for client_id in client_ids:
            response = await self.gateway.create_client(client_id, **claims).send_tool_call("get_icp")
            modes.append(
                response.result["structuredContent"]["mode"] if response.status == 200 else response.status
            )
        return modes

    async def run_command(self, *arguments):
        """Run a `clients` command that must succeed, and return its output."""
        result = await run_clients_in_thread(self.gateway, *arguments)
        assert result.exit_code == 0, result.output
        return result.stdout

    async def run_refused_command(self, *arguments):
        """Run a `clients` command that must change nothing, and return its error."""
        before = self.gateway.site.policy.read_bytes(), await self._list_blocks()
        result = await run_clients_in_thread(self.gateway, *arguments)
        assert result.exit_code == 1, result.output
        assert (self.gateway.site.policy.read_bytes(), await self._list_blocks()) == before
        return result.stderr

    async def list_rows(self, *arguments):
        return await list_clients_as_json(self.gateway, *arguments)

    async def find_connector(self, client_id):
        """Return the id that the client's latest call was counted under."""
        records = await self.gateway.gateway.services.store.connectors.get_clients([client_id])
        return records[client_id].connector

    async def _list_blocks(self):
        return await self.gateway.gateway.services.store.blocks.list_active()

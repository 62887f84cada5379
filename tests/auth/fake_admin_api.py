"""A fake of the client routes of Hydra's admin API, below /prefix."""

from datetime import UTC, datetime

from aiohttp import web

URI = "https://claude.ai/api/mcp/auth_callback"
VERIFIED = {"verified_redirect_uris": [URI]}


class FakeAdminApi:
    """Returns two clients per page. `on_request` may change a record, or raise an HTTP error."""

    def __init__(self):
        self.clients, self.methods, self.time_zone = {}, set(), UTC
        self.on_request = lambda request: None
        self.app = web.Application()
        self.app.router.add_route("*", "/prefix/admin/clients{id:.*}", self._handle_request)

    def add_client(self, client_id, updated_at="2027-01-04T16:00:00Z", **fields):
        defaults = {"redirect_uris": [URI], "metadata": {}, "created_at": "2027-01-04T16:00:00Z"}
        self.clients[client_id] = {"client_id": client_id, "updated_at": updated_at} | defaults | fields

    def list_verified_ids(self):
        return [
            name for name, client in self.clients.items() if VERIFIED.items() <= client["metadata"].items()
        ]

    async def _handle_request(self, request):
        self.methods.add(request.method)
        self.on_request(request)
        match request.method, request.match_info["id"].removeprefix("/"):
            case "GET", "":
                end = int(request.query.get("page_token", 0)) + 2
                link = {"Link": f'</admin/clients?page_token={end}>; rel="next"'}
                page = list(self.clients.values())[end - 2 : end]
                return web.json_response(page, headers=link if end < len(self.clients) else {})
            case "POST", "":
                now = datetime.now(UTC)
                updated_at, fields = f"{now.astimezone(self.time_zone):%FT%TZ}", await request.json()
                self.add_client("probe", updated_at, created_at=f"{now:%FT%TZ}", **fields)
                return web.json_response(self.clients["probe"], status=201)
            case "DELETE", client_id:
                del self.clients[client_id]
                return web.Response(status=204)
            case "PATCH", client_id:
                [operation] = await request.json()
                assert operation["op"] == "add"  # "replace" would fail for a field that the record lacks.
                _, *parents, key = operation["path"].split("/")
                client = self.clients[client_id]
                (client[parents[0]] if parents else client)[key] = operation["value"]
        if record := self.clients.get(request.match_info["id"][1:]):
            return web.json_response(record)
        raise web.HTTPNotFound

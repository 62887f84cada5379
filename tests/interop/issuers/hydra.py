"""Ory Hydra on loopback and PostgreSQL, outside UTC, with its operator's login and consent app.

Any user name is accepted. The user "alder" belongs to ws_alder, and has the address alder@example.com.
"""

from contextlib import AsyncExitStack, asynccontextmanager

import yaml
from aiohttp import web
from aiohttp.test_utils import TestServer
from joserfc.jwk import RSAKey
from yarl import URL

from tests.harness import deep_merge, wait_until
from tests.interop.issuers.guides import parse_code_block, read_code_block
from tests.interop.issuers.oauth import Provider
from tests.interop.issuers.postgresql import create_database
from tests.interop.programs import is_listening, require_program, run_program, start_server_process
from tests.ports import allocate_port

TIME_ZONE = "America/New_York"
_FORMS = {
    "login": '<form method="post"><input name="login" aria-label="Name"><button>Log in</button></form>',
    "consent": '<form method="post"><button>Allow</button></form>',
}


class Hydra(Provider):
    def __init__(self, session, config_path, time_zone):
        super().__init__(session, f"http://127.0.0.1:{allocate_port()}")
        self.admin_url = f"http://127.0.0.1:{allocate_port()}"
        self._config_path, self._time_zone = config_path, time_zone
        self.audience = []
        """The `aud` that the consent app grants."""
        self.id_claims = {}
        """Additional ID token claims, by user name."""
        self.app = web.Application()
        self.app.router.add_get("/{step:login|consent}", self._show_form)
        self.app.router.add_post("/login", self._accept_login)
        self.app.router.add_post("/consent", self._accept_consent)
        self.config = {}
        self.database = None
        self.database_stack, self.process_stack = AsyncExitStack(), AsyncExitStack()

    async def start_database(self):
        await self.database_stack.enter_async_context(self.database.run_server())

    async def stop_database(self):
        await self.database_stack.aclose()

    async def restart(self, overrides=None):
        """Run Hydra with `overrides` merged into `config`, after stopping any earlier process."""
        await self.process_stack.aclose()
        self._config_path.write_text(yaml.safe_dump(deep_merge(self.config, overrides or {})))
        # --dev allows plain HTTP, and --sqa-opt-out turns Hydra's telemetry off.
        command = (
            require_program("hydra"),
            "serve",
            "all",
            "--dev",
            "--sqa-opt-out",
            "--config",
            self._config_path,
        )
        server = start_server_process(URL(self.admin_url).port, *command, env={"TZ": self._time_zone})
        process = await self.process_stack.enter_async_context(server)
        self.process_stack.callback(process.kill)  # A graceful stop would wait for idle connections.
        await wait_until(lambda: is_listening(URL(self.url).port))

    async def call_admin_api(self, method, path, **options):
        return await self.request_json(method, f"{self.admin_url}/admin{path}", **options)

    async def create_client(self, **fields):
        """Create a client through the admin API. The result has `client_id` and `client_secret`."""
        return await self.call_admin_api("POST", "/clients", json=fields)

    async def patch_client(self, client, pointer, value):
        patch = [{"op": "replace", "path": pointer, "value": value}]
        await self.call_admin_api("PATCH", f"/clients/{client['client_id']}", json=patch)

    async def fetch_claims(self, token):
        return await self.call_admin_api("POST", "/oauth2/introspect", data={"token": token})

    async def _show_form(self, request):
        return web.Response(text=_FORMS[request.match_info["step"]], content_type="text/html")

    async def _accept_login(self, request):
        await self._accept_request(request, "login", {"subject": (await request.post())["login"]})

    async def _accept_consent(self, request):
        consent_request = await self.call_admin_api(
            "GET", "/oauth2/auth/requests/consent", params=request.query
        )
        user = consent_request["subject"]
        identity = {"email": f"{user}@example.com", "email_verified": True} | self.id_claims.get(user, {})
        grant = {
            "grant_scope": consent_request["requested_scope"],
            "grant_access_token_audience": self.audience,
            "session": {"access_token": {"workspace_id": f"ws_{user}"}, "id_token": identity},
        }
        await self._accept_request(request, "consent", grant)

    async def _accept_request(self, request, step, body):
        result = await self.call_admin_api(
            "PUT", f"/oauth2/auth/requests/{step}/accept", params=request.query, json=body
        )
        raise web.HTTPSeeOther(URL(result["redirect_to"], encoded=True))


def _create_token_hook_app(admin_url):
    """Return the application from the guide's code block."""
    namespace = {"__name__": "token_hook"}
    exec(read_code_block("hydra.md", "python"), namespace)
    namespace["HYDRA_ADMIN_URL"] = admin_url
    return namespace["app"]


@asynccontextmanager
async def run_hydra(
    directory, session, token_format="opaque", *, token_hook=False, registration_url=None, time_zone=TIME_ZONE
):
    """Yield a running `Hydra` with the guide's settings. It advertises `registration_url`, if any."""
    hydra = Hydra(session, directory / "hydra.yaml", time_zone)
    async with (
        TestServer(hydra.app) as app,
        TestServer(_create_token_hook_app(hydra.admin_url)) as hook,
        create_database() as hydra.database,
        hydra.database_stack,
        hydra.process_stack,
    ):
        overrides = {
            "dsn": hydra.database.dsn,
            "serve": {
                "public": _build_listener_config(hydra.url),
                "admin": _build_listener_config(hydra.admin_url),
            },
            "urls": {"self": {"issuer": hydra.url}}
            | {step: str(app.make_url(f"/{step}")) for step in _FORMS},
            "secrets": {"system": ["a-secret-for-these-tests-only"]},
            "strategies": {"access_token": token_format},
            "oauth2": {"token_hook": str(hook.make_url("/token-hook"))} if token_hook else None,
            "log": {"level": "error"},
            "webfinger": {"oidc_discovery": {"client_registration_url": registration_url}},
        }
        hydra.config = deep_merge(parse_code_block("hydra.md", "yaml"), overrides)
        await hydra.start_database()
        migration = await run_program(
            require_program("hydra"), "migrate", "sql", "up", "--yes", hydra.database.dsn
        )
        assert migration.status == 0, migration
        await hydra.restart()
        # Hydra would spend seconds on generating 4096-bit keys.
        for name in ("hydra.openid.id-token", "hydra.jwt.access-token"):
            key = RSAKey.generate_key(2048, {"use": "sig", "alg": "RS256"}, auto_kid=True)
            await hydra.call_admin_api("PUT", f"/keys/{name}", json={"keys": [key.as_dict(private=True)]})
        yield hydra


def _build_listener_config(url):
    return {"host": "127.0.0.1", "port": URL(url).port}

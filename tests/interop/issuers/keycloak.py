"""Keycloak on loopback, with realms set up as docs/keycloak.md describes."""

import asyncio
import os
import subprocess
import uuid
from contextlib import contextmanager, suppress

import aiohttp

from tests.harness import READ_SCOPES, ROOT
from tests.interop.issuers.browser import PASSWORD
from tests.interop.issuers.oauth import OAuthError, Provider
from tests.interop.programs import require_program
from tests.ports import allocate_port

_REGISTRATION_POLICY_TYPE = "org.keycloak.services.clientregistration.policy.ClientRegistrationPolicy"
_ADMIN_CREDENTIALS = {"username": "admin", "password": PASSWORD}


@contextmanager
def run_keycloak(build):
    """Yield the URL immediately; `Realm.create` waits for startup. `build` is a tools.mk directory."""
    port = allocate_port()
    command = [
        *(
            require_program(ROOT / f".tools/keycloak/{build}/bin/kc.sh"),
            "start",
            "--optimized",
            "--cache=local",
        ),
        *("--http-enabled=true", "--http-host=127.0.0.1", f"--http-port={port}", "--hostname-strict=false"),
        "--db-url=jdbc:h2:mem:keycloak;DB_CLOSE_DELAY=-1;NON_KEYWORDS=VALUE",
    ]
    env = {f"KC_BOOTSTRAP_ADMIN_{name.upper()}": value for name, value in _ADMIN_CREDENTIALS.items()}
    env["JAVA_OPTS_APPEND"] = "-XX:TieredStopAtLevel=1"  # Reduces startup time.
    with subprocess.Popen(command, env=os.environ | env) as process:
        try:
            yield f"http://127.0.0.1:{port}"
        finally:
            process.terminate()  # kc.sh forwards SIGTERM. SIGKILL would leave the JVM running.


def build_mapper(kind, **config):
    """Return an access token mapper. Underscores in the keys of `config` become dots."""
    settings = {key.replace("_", "."): value for key, value in config.items()}
    return {
        "name": str(uuid.uuid4()),
        "protocol": "openid-connect",
        "protocolMapper": f"oidc-{kind}-mapper",
        "config": settings | {"access.token.claim": "true"},
    }


class Realm(Provider):
    def __init__(self, session, origin):
        self.name, self._origin, self._admin_token = str(uuid.uuid4()), origin, None
        super().__init__(session, f"{origin}/realms/{self.name}")

    async def create(self):
        """Create a realm with Keycloak's defaults, and the users alder and birch."""
        master = Provider(self.session, f"{self._origin}/realms/master")
        async with asyncio.timeout(240):
            while not self._admin_token:
                with suppress(aiohttp.ClientConnectionError, OAuthError, ValueError):
                    body = await master.request_tokens(
                        {"client_id": "admin-cli"}, "password", **_ADMIN_CREDENTIALS
                    )
                    self._admin_token = body["access_token"]
                await asyncio.sleep(0.2)
        await self._call_realms_api("POST", "", json={"realm": self.name, "enabled": True})

        profile = await self.call_admin_api("GET", "/users/profile")
        only_admins = {"view": ["admin"], "edit": ["admin"]}
        profile["attributes"].append({"name": "workspace", "permissions": only_admins})
        await self.call_admin_api("PUT", "/users/profile", json=profile)
        for name in ("alder", "birch"):
            person = {"username": name, "email": f"{name}@example.com", "firstName": name, "lastName": name}
            account = {"enabled": True, "credentials": [{"type": "password", "value": PASSWORD}]}
            await self.call_admin_api(
                "POST", "/users", json=person | account | {"attributes": {"workspace": f"ws_{name}"}}
            )

    async def add_scopes(self, audience):
        """Create the tools' scopes. Each adds `audience` and the user's workspace to a token."""
        for name in READ_SCOPES:
            mappers = [
                build_mapper("audience", included_custom_audience=audience),
                build_mapper("usermodel-attribute", user_attribute="workspace", claim_name="workspace"),
            ]
            scope = {"id": str(uuid.uuid4()), "name": name, "protocol": "openid-connect"}
            await self.call_admin_api("POST", "/client-scopes", json=scope | {"protocolMappers": mappers})
            await self.call_admin_api("PUT", f"/default-optional-client-scopes/{scope['id']}")

    async def open_registration(self, *, mappers):
        """Allow anonymous registration. If `mappers` is false, a registrant may not add protocol mappers."""
        for policy in await self.call_admin_api(
            "GET", "/components", params={"type": _REGISTRATION_POLICY_TYPE}
        ):
            path = f"/components/{policy['id']}"
            if policy["providerId"] == "trusted-hosts":
                await self.call_admin_api("DELETE", path)
            elif policy["providerId"] == "allowed-protocol-mappers" and not mappers:
                await self.call_admin_api(
                    "PUT", path, json=policy | {"config": {"allowed-protocol-mapper-types": []}}
                )

    async def create_client(self, client_id, **fields):
        client = {"clientId": client_id, "secret": str(uuid.uuid4())} | fields
        await self.call_admin_api("POST", "/clients", json=client)
        return to_oauth_client(client)

    async def create_api_key(self, client_id, workspace):
        claim = build_mapper("hardcoded-claim", claim_name="workspace", claim_value=workspace)
        return await self.create_client(client_id, serviceAccountsEnabled=True, protocolMappers=[claim])

    async def register_natively(self, **fields):
        """Register anonymously in Keycloak's own format, which accepts a client id and mappers."""
        url = f"{self.url}/clients-registrations/default"
        return to_oauth_client(await self.request_json("POST", url, json=fields))

    async def register_saml(self, client_id):
        """Register a SAML client anonymously. It also chooses its own id."""
        descriptor = (
            f'<EntityDescriptor xmlns="urn:oasis:names:tc:SAML:2.0:metadata" entityID="{client_id}">'
            '<SPSSODescriptor protocolSupportEnumeration="urn:oasis:names:tc:SAML:2.0:protocol"/>'
            "</EntityDescriptor>"
        )
        url = f"{self.url}/clients-registrations/saml2-entity-descriptor"
        return await self.request_json(
            "POST", url, data=descriptor, headers={"Content-Type": "application/xml"}
        )

    async def call_admin_api(self, method, path, **options):
        return await self._call_realms_api(method, f"/{self.name}{path}", **options)

    async def _call_realms_api(self, method, path, **options):
        headers = {"Authorization": f"Bearer {self._admin_token}"}
        return await self.request_json(
            method, f"{self._origin}/admin/realms{path}", headers=headers, **options
        )


def to_oauth_client(client):
    return {
        "client_id": client["clientId"],
        "client_secret": client["secret"],
        "redirect_uris": client.get("redirectUris"),
    }

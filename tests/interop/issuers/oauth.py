"""A minimal OAuth client, for requests that no SDK would send."""

import secrets

from aiohttp import encode_basic_auth
from authlib.oauth2.rfc7636 import create_s256_code_challenge
from yarl import URL

from tests.harness import READ_SCOPES
from tests.interop.issuers.browser import complete_sign_in

CLAUDE_URI = "https://claude.example/callback"
USER_SCOPES = ["offline_access", *READ_SCOPES]
USER_GRANTS = ["authorization_code", "refresh_token"]


class OAuthError(Exception):
    def __init__(self, body):
        super().__init__(body)
        self.error = body.get("error")


class Provider:
    """An issuer that supports discovery. A `client` argument is a registration response."""

    def __init__(self, session, url):
        self.session, self.url = session, url

    async def request_json(self, method, url, **options):
        async with self.session.request(method, url, **options) as response:
            body = await response.json(content_type=None)
        if not response.ok:
            raise OAuthError(body)
        return body

    async def fetch_metadata(self):
        return await self.request_json("GET", f"{self.url}/.well-known/openid-configuration")

    async def get_endpoint(self, name):
        return (await self.fetch_metadata())[f"{name}_endpoint"]

    async def register_client(self, **metadata):
        """Register anonymously. The default metadata is Claude's."""
        defaults = {
            "client_name": "Claude",
            "redirect_uris": [CLAUDE_URI],
            "grant_types": USER_GRANTS,
            "scope": " ".join(USER_SCOPES),
            "token_endpoint_auth_method": "client_secret_post",
        }
        fields = {name: value for name, value in (defaults | metadata).items() if value is not None}
        return await self.request_json("POST", await self.get_endpoint("registration"), json=fields)

    async def edit_client(self, client, **changes):
        """Update the registration with its registration access token (RFC 7592)."""
        copied_fields = (
            "client_id",
            "client_name",
            "redirect_uris",
            "grant_types",
            "scope",
            "token_endpoint_auth_method",
        )
        headers = {"Authorization": f"Bearer {client['registration_access_token']}"}
        record = {name: client[name] for name in copied_fields} | changes
        return await self.request_json("PUT", client["registration_client_uri"], json=record, headers=headers)

    async def sign_in(self, client, user, scopes=USER_SCOPES, **parameters):
        """Run the authorization code flow as `user`, and return the token response."""
        verifier, shared_parameters = (
            secrets.token_urlsafe(40),
            parameters | {"redirect_uri": client["redirect_uris"][0]},
        )
        query = shared_parameters | {
            "client_id": client["client_id"],
            "response_type": "code",
            "scope": " ".join(scopes),
            "prompt": "consent",
            "state": secrets.token_urlsafe(),
            "code_challenge": create_s256_code_challenge(verifier),
            "code_challenge_method": "S256",
        }
        callback_query = (
            await complete_sign_in(str(URL(await self.get_endpoint("authorization")) % query), user)
        ).query
        if "error" in callback_query:
            raise OAuthError(dict(callback_query))
        return await self.request_tokens(
            client,
            "authorization_code",
            code=callback_query["code"],
            code_verifier=verifier,
            **shared_parameters,
        )

    async def refresh_tokens(self, client, tokens):
        return await self.request_tokens(client, "refresh_token", refresh_token=tokens["refresh_token"])

    async def fetch_machine_token(self, client, scopes=READ_SCOPES, **parameters):
        body = await self.request_tokens(client, "client_credentials", scope=" ".join(scopes), **parameters)
        return body["access_token"]

    async def request_tokens(self, client, grant_type, **form):
        return await self.post_as_client(
            client, await self.get_endpoint("token"), grant_type=grant_type, **form
        )

    async def post_as_client(self, client, url, **form):
        if client.get("token_endpoint_auth_method") == "client_secret_basic":
            headers = {"Authorization": encode_basic_auth(client["client_id"], client["client_secret"])}
            return await self.request_json("POST", url, data=form, headers=headers)
        credentials = {name: client[name] for name in ("client_id", "client_secret") if name in client}
        return await self.request_json("POST", url, data=form | credentials)

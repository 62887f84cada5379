"""The client records of Hydra's admin API. Every method raises IssuerError if its request fails."""

from collections.abc import AsyncIterator
from datetime import datetime
from typing import Any
from urllib.parse import quote

import aiohttp
import msgspec
from yarl import URL

from gateway.auth.issuer_client import IssuerError, fetch_issuer_json, send_issuer_request

VERIFIED_URIS_KEY = "verified_redirect_uris"
"""The key in a client's `metadata`. Only the admin API can set it, and a registrant's edit removes it."""
USER_GRANTS = ("authorization_code", "refresh_token")
LINK_FIELDS = ("client_uri", "logo_uri", "policy_uri", "tos_uri")
PAGE_SIZE = 500
MAX_PAGE_BYTES = 256 << 20  # Hydra's own registration endpoint does not limit the size of a record.


class HydraClient(msgspec.Struct):
    client_id: str
    client_secret: str = ""
    """Set only in the response to a creation."""
    redirect_uris: list[str] | None = None
    grant_types: list[str] | None = None
    scope: str = ""
    skip_consent: bool = False
    sector_identifier_uri: str | None = None
    client_name: str | None = None
    contacts: list[str] | None = None
    client_uri: str | None = None
    logo_uri: str | None = None
    policy_uri: str | None = None
    tos_uri: str | None = None
    metadata: Any = None
    created_at: datetime | None = None
    updated_at: datetime | None = None

    def __repr__(self) -> str:
        return f"<HydraClient {self.client_id!r}>"  # The default repr would include the secret.

    @property
    def verified_uris(self) -> Any:
        """The value of `metadata.verified_redirect_uris`, which may be any JSON, or None."""
        return self.metadata.get(VERIFIED_URIS_KEY) if isinstance(self.metadata, dict) else None

    @property
    def is_verified(self) -> bool:
        """Whether `verified_uris` lists exactly `redirect_uris`, in any order."""
        uris = self.verified_uris
        if not isinstance(uris, list) or not all(isinstance(uri, str) for uri in uris):
            return False
        return bool(uris) and set(uris) == set(self.redirect_uris or ())

    def find_missing_scopes(self, scopes: list[str]) -> list[str]:
        return sorted(set(scopes).difference(self.scope.split()))


class HydraAdmin:
    def __init__(self, session: aiohttp.ClientSession, url: str) -> None:
        self._session = session
        self._clients_url = URL(url) / "admin/clients"

    def build_client_url(self, client_id: str) -> URL:
        return self._clients_url.joinpath(quote(client_id, safe=""), encoded=True)

    async def fetch_client(self, client_id: str) -> HydraClient | None:
        """Return None if Hydra has no client `client_id`. Hydra also returns 404 for an id with a "/"."""
        # Percent-encoding leaves dots intact, and a server could resolve them to another admin endpoint.
        if not {".", ".."}.isdisjoint(client_id.split("/")):
            return None
        try:
            client = self._parse_client(
                await fetch_issuer_json(self._session, self.build_client_url(client_id))
            )
        except IssuerError as error:
            if error.status == 404:
                return None
            raise
        if client.client_id != client_id:
            raise IssuerError(f"{self._clients_url} returned another client's record")
        return client

    async def iterate_clients(self) -> AsyncIterator[HydraClient]:
        """Yield each client once. Pages are offsets, so a concurrent creation repeats a record."""
        query, seen_ids = {"page_size": str(PAGE_SIZE)}, set[str]()
        while True:
            url = self._clients_url.with_query(query)
            page, response = await send_issuer_request(self._session, "GET", url, max_bytes=MAX_PAGE_BYTES)
            if not isinstance(page, list):
                raise IssuerError(f"{url} did not return a list of clients")
            for client in map(self._parse_client, page):
                if client.client_id not in seen_ids:
                    seen_ids.add(client.client_id)
                    yield client
            if not page or "next" not in response.links:
                return
            # Use only the link's query: its path lacks any prefix that a proxy adds to the admin API.
            query = dict(URL(response.links["next"]["url"]).query)

    async def create_client(self, fields: dict[str, Any]) -> HydraClient:
        record, _ = await send_issuer_request(self._session, "POST", self._clients_url, 201, json=fields)
        return self._parse_client(record)

    async def set_client_field(self, client_id: str, pointer: str, value: object) -> None:
        """Set the field at the JSON Pointer `pointer`. Hydra keeps the other fields and the secret."""
        patch = [{"op": "add", "path": pointer, "value": value}]
        await send_issuer_request(self._session, "PATCH", self.build_client_url(client_id), json=patch)

    async def delete_client(self, client_id: str) -> None:
        await send_issuer_request(self._session, "DELETE", self.build_client_url(client_id), 204)

    def _parse_client(self, record: object) -> HydraClient:
        try:
            return msgspec.convert(record, HydraClient)
        except ValueError as error:
            raise IssuerError(f"{self._clients_url} did not return a client's record: {error}") from None

"""The admin API's client records. test_registrations.py covers the lookup of one."""

import pytest
from aiohttp import web

from gateway.auth import hydra_admin as hydra_admin_module
from gateway.auth.hydra_admin import HydraClient
from gateway.auth.issuer_client import MAX_RESPONSE_BYTES, IssuerError


async def list_client_ids(hydra_admin):
    return [client.client_id async for client in hydra_admin.iterate_clients()]


def test_a_clients_repr_omits_its_secret():
    assert repr(HydraClient("acme", "s3cret")) == "<HydraClient 'acme'>"


def test_missing_scopes_are_compared_as_whole_names():
    client = HydraClient("acme", scope="read:icp openid")
    assert client.find_missing_scopes(["read", "openid", "offline"]) == ["offline", "read"]


async def test_each_client_is_listed_once_although_a_creation_shifts_the_pages(hydra, hydra_admin):
    queries = []

    def insert_client(request):
        queries.append(dict(request.query))
        if len(queries) == 2:
            hydra.clients = {"new": {"client_id": "new"}} | hydra.clients

    for client_id in "abcd":
        hydra.add_client(client_id)
    hydra.on_request = insert_client
    assert await list_client_ids(hydra_admin) == list("abcd")
    assert queries == [{"page_size": "500"}, {"page_token": "2"}, {"page_token": "4"}]


async def test_an_empty_page_ends_the_list_even_if_it_has_a_link(hydra, hydra_admin):
    def send_empty_page(request):
        hydra.on_request = lambda _request: None
        raise web.HTTPOk(text="[]", headers={"Link": '</admin/clients>; rel="next"'})

    hydra.add_client("a")
    hydra.on_request = send_empty_page
    assert await list_client_ids(hydra_admin) == []


async def test_a_page_has_its_own_size_limit(hydra, hydra_admin, monkeypatch):
    hydra.add_client("large", client_name="a" * MAX_RESPONSE_BYTES)
    assert await list_client_ids(hydra_admin) == ["large"]
    monkeypatch.setattr(hydra_admin_module, "MAX_PAGE_BYTES", 1000)
    with pytest.raises(IssuerError):
        await list_client_ids(hydra_admin)


async def test_a_client_is_created_patched_and_deleted(hydra, hydra_admin):
    client = await hydra_admin.create_client({"client_name": "Acme"})
    await hydra_admin.set_client_field(client.client_id, "/metadata/team", "red")
    stored = await hydra_admin.fetch_client(client.client_id)
    assert (stored.client_name, stored.metadata) == ("Acme", {"team": "red"})
    await hydra_admin.delete_client(client.client_id)
    assert hydra.clients == {}

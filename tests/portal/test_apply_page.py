import time
from html import unescape
from types import SimpleNamespace

import pytest

from gateway.portal import application_routes, page_context
from gateway.portal.application_form import FIELDS
from gateway.server.apply_tokens import VALIDITY_DAYS, create_token
from gateway.state.applications import tables
from tests.applications import list_applications
from tests.harness import wait_until
from tests.portal.applicant import ACME_URI, FORM, Applicant, get_dns_records, get_key, set_clients


async def test_get_changes_nothing_and_posts_count_distinct_users_and_workspaces(portal, applications):
    callers = [("ada", "ws_1"), ("ada", "ws_1"), ("bo", "ws_1"), ("cy", "ws_2")]
    users = [Applicant(portal, subject=subject, workspace=workspace) for subject, workspace in callers]
    assert (await users[0].get((await users[0].get_link()).update_query(action="request"))).status == 200
    assert await applications.list_summaries() == []
    for user in users:
        assert (await user.post(await user.get_link(), action="request")).reasons == ["requested"]
    (summary,) = await applications.list_summaries()
    assert (summary.user_count, summary.workspace_count) == (3, 2)


async def test_application_is_stored_without_a_user_a_workspace_or_the_key(portal, applications):
    page = await Applicant(portal, subject="user_ada").apply()
    (stored,) = await list_applications(applications)
    assert (page.url.path, page.reasons) == ("/mcp/application", ["submitted"])
    assert (stored.form.name, stored.form.scopes, stored.hosts) == (
        FORM["name"],
        ("read:signals",),
        ("acme.example",),
    )
    assert not any(secret in repr(stored) for secret in ("user_ada", "ws_alder", get_key(page)))
    assert get_key(page) not in str(portal.read_log())


async def test_repeated_submission_amends_its_own_application(portal, applications):
    applicant = Applicant(portal)
    key = get_key(await applicant.apply())
    stored = await list_applications(applications)
    await applicant.apply(key=key)  # A double click.
    assert await list_applications(applications) == stored
    await applicant.apply(key=key, name="Second")
    assert [each.form.name for each in await list_applications(applications)] == ["Second"]


async def test_link_alone_does_not_reveal_an_application_but_the_cookie_does(portal):
    applicant = Applicant(portal)
    link = await applicant.get_link()
    response = await applicant.browser.send_request("POST", link, data=FORM, allow_redirects=False)
    cookie, *attributes = response.headers["Set-Cookie"].split("; ")
    assert {"HttpOnly", "SameSite=Lax"} <= set(attributes)
    for value, is_linked in ((cookie, True), ("", False), (cookie[:-1], False)):
        page = await applicant.browser.get(link, {"Cookie": value})
        assert (page.reasons == ["has_application"], cookie[-32:] in page.html) == (is_linked, is_linked)


async def test_forged_or_expired_link_says_how_to_get_a_new_one(portal, applications):
    applicant = Applicant(portal)
    link, key = await applicant.get_link(), portal.gateway.services.prompts.signing_key
    connector, _, fields = link.query["token"].rpartition(".")
    expired_day = int(time.time() // 86400) - VALIDITY_DAYS - 1
    for token in (
        "",
        "\u00e9\x00",
        f"known:claude.{fields}",
        f"{connector}.ffff{fields[4:]}",
        link.query["token"][:-1],
        create_token(b"another key", connector, "ada", None, expired_day + 10).text,
        create_token(key, connector, "ada", None, expired_day).text,
    ):
        url = link.with_query(token=token)
        for page in (await applicant.get(url), await applicant.post(url, **FORM)):
            assert (page.status, page.reasons, "call any tool" in page.text) == (403, ["invalid_link"], True)
    assert await applications.list_summaries() == []
    valid_token = create_token(key, connector, "ada", None, expired_day + 2).text
    assert (await applicant.get(link.with_query(token=valid_token))).status == 200


async def test_link_with_an_id_that_has_left_the_policy_is_invalid(portal, applications):
    await set_clients(portal, {"connector": "acme", "redirect_uris": [ACME_URI], "state": "pending"})
    applicant = Applicant(portal)
    link = await applicant.get_link()
    # The record of `acme` now has a stranger's registration, which must not receive the application.
    await Applicant(portal, [ACME_URI, "https://stranger.example/cb"]).get_link()
    await set_clients(portal)
    assert (await applicant.post(link, **FORM)).reasons == ["invalid_link"]
    assert await list_applications(applications) == []


async def test_invalid_field_is_marked_and_the_input_is_kept(portal, applications):
    applicant = Applicant(portal)
    longest = {
        "name": "\U0001f426" * FIELDS["name"].max_length,
        "contact": "@acme.example".rjust(FIELDS["contact"].max_length, "a"),
        "homepage": "https://acme.example/".ljust(FIELDS["homepage"].max_length, "a"),
        "privacy_policy": "https://acme.example/".ljust(FIELDS["privacy_policy"].max_length, "a"),
        "purpose": "a\r\n" + "\U0001f426" * (FIELDS["purpose"].max_length - 2),
    }
    invalid_fields = [
        *((name, f"{text}a") for name, text in longest.items()),
        *((name, " ") for name in longest),
        ("name", "a\x1b[2J"),
        ("name", "a\nb"),
        ("contact", "dev"),
        ("homepage", "javascript:alert(1)"),
        ("homepage", "n/a"),
        ("privacy_policy", "https://[::"),
        ("scopes", "admin"),
        ("scopes", ""),
    ]
    for name, text in invalid_fields:
        page = await applicant.apply(**{name: text})
        assert (page.status, page.html.count('-error"'), f'id="{name}-error"' in page.html) == (422, 1, True)
        assert FORM["name" if name == "purpose" else "purpose"] in unescape(page.html)
    assert await list_applications(applications) == []
    assert (await applicant.apply(**longest)).reasons == ["submitted"]


async def test_url_without_a_scheme_gets_https(portal, applications):
    await Applicant(portal).apply(homepage="\xa0acme.example ", privacy_policy="acmé.example:8443/a?b=c://d")
    (stored,) = await list_applications(applications)
    assert (stored.form.homepage, stored.form.privacy_policy) == (
        "https://acme.example",
        "https://acmé.example:8443/a?b=c://d",
    )


async def test_markup_stays_text_and_survives_an_amendment(portal, applications):
    text = '"></textarea><script>alert(1)</script>{{ 7 * 7 }}\u200d'
    page = await Applicant(portal).apply(name=text, purpose=text)
    assert ("<script" in page.html, unescape(page.html).count(text)) == (False, 2)
    assert (await list_applications(applications))[0].form.name == text


async def test_unusable_request_is_refused(portal, applications):
    applicant = Applicant(portal)
    link = await applicant.get_link()
    pages = [
        await applicant.post(link, {"Sec-Fetch-Site": "cross-site"}, **FORM),
        await applicant.post(link, **FORM | {"purpose": "a" * page_context.MAX_BODY_BYTES}),
        await applicant.browser.send_request("POST", link, json=FORM),
        await applicant.browser.send_request("POST", link, data=[("a", "b")] * 1001),
        await applicant.browser.send_request("PUT", link, data=FORM),
    ]
    assert [page.status for page in pages] == [403, 413, 415, 400, 405]
    assert await applications.list_summaries() == []


async def test_real_developer_gets_past_an_impostor_who_has_the_same_link(portal, applications, resolver):
    applicant = Applicant(portal)
    for _ in range(tables.MAX_PER_CONNECTOR_AND_USER):
        await applicant.apply(name="Impostor")
    refusal = await applicant.apply()
    assert (refusal.status, refusal.reasons) == (409, ["user_limit", "no_record"])
    resolver.records = get_dns_records(refusal)
    assert (await applicant.apply(name="Impostor")).reasons == ["user_limit", "wrong_value"]
    assert (await applicant.apply(key=get_key(refusal))).reasons == ["submitted", "proven"]
    stored = [(each.form.name, each.is_verified) for each in await list_applications(applications)]
    assert stored == [(FORM["name"], True)] + [("Impostor", False)] * tables.MAX_PER_CONNECTOR_AND_USER


@pytest.mark.parametrize(
    ("fields", "limit"),
    [
        ({"action": "request"}, page_context.MAX_WRITES_PER_HOUR),
        ({"action": "", "name": ""}, application_routes.MAX_PAGES_PER_MINUTE),
    ],
)
async def test_rate_limit_affects_only_its_source(portal, monkeypatch, fields, limit):
    applicant, now = Applicant(portal), time.time() + 3600
    link = await applicant.get_link()
    monkeypatch.setattr(page_context, "time", SimpleNamespace(time=lambda: now))
    pages = [await applicant.post(link, {"X-Forwarded-For": "192.0.2.1"}, **fields) for _ in range(limit + 1)]
    assert [index for index, page in enumerate(pages) if page.status == 429] == [limit]
    assert (await applicant.post(link, {"X-Forwarded-For": "192.0.2.2"}, **FORM)).reasons == ["submitted"]


async def test_link_works_on_another_replica_and_after_the_first_has_stopped(spawn_gateway, tmp_path):
    config = {"state": str(tmp_path / "shared.db")}
    first = await spawn_gateway(config, {"approval_url": None})
    link = await Applicant(first).get_link()
    await first.stop()
    second = await spawn_gateway(config, {"approval_url": None})
    assert (await Applicant(second).post(link.with_port(second.site.port), **FORM)).reasons == ["submitted"]


async def test_outage_keeps_samples_and_input_and_replicas_agree_on_a_key_after_it(run_portal, valkey):
    portal = await run_portal(state=valkey.url)
    applicant = Applicant(portal)
    link, status_page = await applicant.get_link(), await applicant.apply()
    valkey.stop()
    assert (await applicant.get(await applicant.get_link())).status == 200
    for page in (
        await applicant.post(link, **FORM),
        await applicant.post(status_page.url, action="amend", **FORM),
    ):
        assert (page.status, page.reasons) == (503, ["store_down"])
        assert all(text in unescape(page.html) for text in FORM.values())
    assert (await applicant.get(status_page.url)).reasons == ["store_down"]

    late = Applicant(await run_portal(state=valkey.url))
    page = await late.post(link.with_port(late.gateway.site.port), **FORM)
    assert (page.reasons, FORM["purpose"] in unescape(page.html)) == (["store_down"], True)
    assert (await late.get(await late.get_link())).reasons == ["invalid_link"]

    valkey.start()
    await wait_until(lambda: late.gateway.gateway.services.prompts.signing_key)
    prompts = [each.gateway.services.prompts for each in (portal, late.gateway)]
    await wait_until(lambda: prompts[0].signing_key == prompts[1].signing_key)

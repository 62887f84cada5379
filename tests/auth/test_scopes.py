"""Scope names that differ between the catalog, the sign-in and the token."""

import pytest

from gateway.auth import claims
from gateway.auth.scopes import Scopes

ENTRA = {"advertised": {"read:icp": "api://APP/read:icp"}}
BROAD = {"implies": {"all": ["read", "write"], "read": ["read:icp", "read:signals"], "write": "all"}}


@pytest.mark.parametrize(
    ("settings", "granted", "outcome"),
    [
        (ENTRA, "read:icp", "live"),
        (ENTRA, "api://APP/read:icp", "live"),
        (ENTRA, "api://OTHER/read:icp", "insufficient_scope"),
        ({}, "api://APP/read:icp", "insufficient_scope"),
        (BROAD, "read", "live"),
        (BROAD, "write", "live"),
        (BROAD, "read:signals", "insufficient_scope"),
        ({}, "read", "insufficient_scope"),
    ],
)
async def test_granted_scopes_are_mapped_to_catalog_names(create_driver, issuer, settings, granted, outcome):
    await (await create_driver({"scopes": settings})).assert_outcomes(
        {granted: (issuer.issue_jwt(scp=[granted]), outcome)}
    )


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, "read:icp"),
        ({"first_sign_in": []}, ""),
        ({"first_sign_in": ["write", "openid"]}, "openid write"),
        (ENTRA | {"offline_access": True}, "api://APP/read:icp offline_access"),
    ],
)
def test_first_sign_in_scopes(settings, expected):
    assert Scopes(**settings).get_first_sign_in_scopes(["read:icp"]) == expected.split()


@pytest.mark.parametrize(
    ("settings", "granted", "expected"),
    [
        ({}, "read:icp offline_access", "more read:icp"),
        ({"offline_access": True}, "read:icp", "more offline_access read:icp"),
        ({"first_sign_in": "offline_access"}, "read:icp offline_access", "more offline_access read:icp"),
        (ENTRA, "read:icp", "api://APP/read:icp more"),
        (BROAD, "read", "more read"),
        (BROAD, "write", "more write"),
    ],
)
def test_step_up_includes_granted_and_missing_scopes_but_not_implied_ones(settings, granted, expected):
    scopes = Scopes(**settings)
    assert (
        scopes.get_step_up_scopes(scopes.expand_granted(granted.split()), frozenset({"more", "read:icp"}))
        == expected.split()
    )


async def test_tokens_share_a_bounded_number_of_scope_sets(create_verifier_driver, issuer, monkeypatch):
    monkeypatch.setattr(claims, "MAX_CACHED_SCOPE_SETS", 1)
    driver = await create_verifier_driver()
    first, second, _, third = [
        (await driver.get_caller(issuer.issue_jwt(scp=name))).scopes for name in "aaba"
    ]
    assert (second is first, third is first, third) == (True, False, {"a"})

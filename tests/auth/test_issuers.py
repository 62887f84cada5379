"""The settings in docs/reference/issuers.md, tested with tokens in each issuer's format."""

import re

import pytest
import yaml

from tests.auth.fake_issuer import NOW, RESOURCE
from tests.harness import ROOT

PAGE = (ROOT / "docs/reference/issuers.md").read_text("utf-8")
DOCUMENTED_SETTINGS = {
    name: yaml.safe_load(text) for name, text in re.findall(r"(?m)^\| ([\w ]+) \| `(\{.*?\})` \|", PAGE)
}
# These are tested against the real servers in tests/interop, and have no row in that page's table.
SETTINGS = DOCUMENTED_SETTINGS | {
    "Ory Hydra with JWTs": {},
    "Ory Hydra with opaque tokens": {"accept_empty_audience": True},
    "oidc-provider with JWTs": {},
    "oidc-provider with opaque tokens": {"machine": {"claim": "sub", "present": False}},
    "Keycloak": {
        "machine": {"claim": "clientHost", "present": True},
        "access_token": {"claim": "typ", "equals": "Bearer"},
    },
}

HYDRA = {"client_id": "CLIENT", "aud": [RESOURCE], "scp": ["read:icp"], "ext": {"workspace_id": "w"}}
HYDRA_OPAQUE = HYDRA | {"scp": None, "scope": "read:icp", "token_type": "Bearer", "token_use": "access_token"}
RFC_9068 = {"client_id": "CLIENT", "aud": RESOURCE, "scope": "read:icp"}
KEYCLOAK = {"azp": "CLIENT", "aud": [RESOURCE, "account"], "scope": "profile read:icp", "typ": "Bearer"}
AUTH0 = {"azp": "CLIENT", "aud": [RESOURCE, "https://tenant.example/userinfo"], "scope": "read:icp"}
OKTA = {"cid": "CLIENT", "aud": RESOURCE, "scp": ["read:icp"], "ver": 1}
ENTRA = {"azp": "CLIENT", "azpacr": "1", "aud": "APP_ID", "tid": "t"}
COGNITO = {"client_id": "CLIENT", "token_use": "access", "scope": "read:icp"}
ID_TOKEN = {"sub": "ada", "aud": "CLIENT"}

# A user's token, a machine's, then ID and refresh tokens. A template with `active` is issued as opaque.
CLAIMS_BY_ISSUER = {
    "Ory Hydra with JWTs": [
        HYDRA | {"sub": "ada"},
        HYDRA | {"sub": "CLIENT", "ext": {}},
        ID_TOKEN | {"aud": ["CLIENT"], "sid": "s", "rat": NOW},
        ID_TOKEN | {"aud": ["CLIENT", RESOURCE], "azp": "CLIENT"},
    ],
    "Ory Hydra with opaque tokens": [
        HYDRA_OPAQUE | {"active": True, "sub": "ada", "aud": []},
        HYDRA_OPAQUE | {"active": True, "sub": "CLIENT", "aud": [], "ext": {}},
        HYDRA_OPAQUE | {"active": True, "sub": "ada", "aud": [], "token_use": "refresh_token"},
        ID_TOKEN | {"aud": ["CLIENT"], "sid": "s", "rat": NOW},
    ],
    "oidc-provider with JWTs": [RFC_9068 | {"sub": "ada"}, RFC_9068 | {"sub": "CLIENT"}, ID_TOKEN],
    "oidc-provider with opaque tokens": [
        RFC_9068 | {"active": True, "token_type": "Bearer", "sub": "ada"},
        RFC_9068 | {"active": True, "token_type": "Bearer"},
        RFC_9068 | {"active": True, "sub": "ada", "aud": None},
        ID_TOKEN,
    ],
    "Keycloak": [
        KEYCLOAK | {"sub": "1", "preferred_username": "ada", "nonce": "n"},
        KEYCLOAK | {"sub": "2", "preferred_username": "service-account-CLIENT", "clientHost": "192.0.2.1"},
        KEYCLOAK | {"sub": "1", "typ": "ID", "aud": ["CLIENT", RESOURCE]},
        KEYCLOAK | {"sub": "1", "typ": "Refresh"},
    ],
    "Auth0": [
        AUTH0 | {"sub": "auth0|1"},
        AUTH0 | {"sub": "CLIENT@clients", "gty": "client-credentials"},
        ID_TOKEN | {"azp": "CLIENT"},
    ],
    "Okta": [OKTA | {"sub": "ada@a.example", "uid": "1"}, OKTA | {"sub": "CLIENT"}, ID_TOKEN | {"ver": 1}],
    "Microsoft Entra ID": [
        ENTRA | {"sub": "1", "scp": "read:icp", "roles": ["admin"]},
        ENTRA | {"sub": "2", "roles": ["read:icp"]},
        ID_TOKEN | {"roles": ["read:icp"]},
        ID_TOKEN | {"roles": ["read:icp"], "aud": ENTRA["aud"]},
    ],
    "Amazon Cognito": [
        COGNITO | {"sub": "1", "username": "ada"},
        COGNITO | {"sub": "CLIENT"},
        ID_TOKEN | {"token_use": "id"},
    ],
}
POLICY = {
    "clients": [
        {"id": "approved", "state": "approved"},
        {"id": "robot", "state": "approved", "machine": True},
    ]
}


def issue_token(issuer, template, client_id):
    claims = yaml.safe_load(yaml.safe_dump(template).replace("CLIENT", client_id))
    claims = {name: value for name, value in claims.items() if value is not None}
    claims |= {"iss": issuer.url, "exp": NOW + 60}
    if "active" not in claims:
        return issuer.sign(claims)
    token = issuer.issue_opaque_token()
    issuer.opaque_tokens[token] = claims
    return token


def test_every_example_has_token_templates():
    assert SETTINGS.keys() == CLAIMS_BY_ISSUER.keys()


@pytest.mark.parametrize("name", CLAIMS_BY_ISSUER)
async def test_example_distinguishes_user_machine_and_non_access_tokens(create_driver, issuer, name):
    driver = await create_driver(
        SETTINGS[name] | {"introspection": {"url": f"{issuer.url}/introspect"}}, POLICY
    )
    user, machine, *others = CLAIMS_BY_ISSUER[name]
    await driver.assert_outcomes(
        {
            "an approved connector's user": (issue_token(issuer, user, "approved"), "live"),
            "an unknown connector's user": (issue_token(issuer, user, "unknown"), "sample"),
            "an approved connector with no user": (issue_token(issuer, machine, "approved"), "sample"),
            "an approved machine": (issue_token(issuer, machine, "robot"), "live"),
        }
    )
    refusals = await driver.get_cold_and_warm_outcomes(
        dict(enumerate(issue_token(issuer, template, "approved") for template in others))
    )
    assert set(refusals.values()) <= {"not_access_token", "wrong_audience", "no_client_id"}


async def test_no_machine_id_or_refresh_token_is_live_with_default_settings(create_driver, issuer):
    settings = {"accept_empty_audience": True, "introspection": {"url": f"{issuer.url}/introspect"}}
    scopes = {"claims": {"scopes": ["scope", "scp", "roles"]}}
    driver = await create_driver(settings | scopes | {"audiences": [RESOURCE, ENTRA["aud"]]})
    tokens = [
        issue_token(issuer, template, "approved")
        for _, *templates in CLAIMS_BY_ISSUER.values()
        for template in templates
    ]
    assert "live" not in (await driver.get_cold_and_warm_outcomes(dict(enumerate(tokens)))).values()

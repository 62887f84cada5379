"""What an application has proven, and which of its claims are flagged."""

import time

import pytest

from gateway.approvals.application_review import review_applications, select_default_review
from gateway.approvals.connector_list import ConnectorList
from gateway.policy.effective import EffectivePolicy
from tests.applications import create_application, create_form, create_requester
from tests.policy.helpers import build_policy

URI = "https://app.acme.example/callback"
HOST = "app.acme.example"


def create_reviews(*applications, uris=(URI,), **entry_keys):
    entries = [
        {"connector": "acme", "redirect_uris": list(uris), "state": "pending"} | entry_keys,
        {"id": "crm", "name": "Birch CRM", "state": "approved"},
    ]
    policy = build_policy(*entries)
    row = ConnectorList(EffectivePolicy(policy, ()), (), time.time()).rows_by_id["acme"]
    reviews = review_applications(policy, row, applications)
    return reviews, select_default_review(row, reviews)


def create_proven_application(*hosts):
    return create_application(hosts=hosts, proven_hosts=dict.fromkeys(hosts, 1.0))


@pytest.mark.parametrize(
    ("proven_hosts", "expected"),
    [
        ((HOST, "second.example"), "verified"),
        ((HOST,), "partly_verified"),
        (("impostor.example",), "unverified"),
        ((), "unverified"),
    ],
)
def test_a_proof_is_compared_with_all_hosts_of_the_connector(proven_hosts, expected):
    application = create_proven_application(*proven_hosts)
    [review], _ = create_reviews(application, uris=[URI, "https://second.example/callback"])
    assert (review.verification, "impostor.example" in review.proven_hosts) == (expected, False)


def test_a_proof_does_not_count_once_the_connector_has_only_a_loopback_uri():
    [review], _ = create_reviews(create_proven_application(HOST), uris=["http://localhost/callback"])
    assert (review.verification, review.proven_hosts) == ("unverified", {})


@pytest.mark.parametrize(
    ("fields", "expected_text"),
    [
        ({}, None),
        ({"contact": None, "homepage": "https://www.acme.example/"}, None),
        ({"privacy_policy": "https://legal.app.acme.example/"}, None),
        ({"contact": "acme.example@mail.example"}, "contact at mail.example"),
        ({"homepage": "https://acme.example@evil.example/"}, "homepage at evil.example"),
        ({"homepage": "https://cme.example/"}, "homepage at cme.example"),
        ({"homepage": "https://\N{CYRILLIC SMALL LETTER A}cme.example/"}, "homepage at xn--"),
        ({"homepage": "https://[broken/"}, "homepage at an invalid host"),
        ({"name": "Birch CRM"}, "'Birch CRM'"),
    ],
)
def test_a_claim_that_does_not_fit_the_connector_is_flagged(fields, expected_text):
    [review], _ = create_reviews(create_application(form=create_form(**fields)))
    assert [expected_text in warning for warning in review.warnings] == ([True] if expected_text else [])


def test_a_proven_application_precedes_an_earlier_copy_and_is_the_default():
    impostor, genuine = create_application(), create_proven_application(HOST)
    reviews, default = create_reviews(impostor, genuine)
    assert ([review.application for review in reviews], default) == ([genuine, impostor], reviews[0])
    assert (reviews[0].warnings, reviews[0].short_id in reviews[1].warnings[0]) == ([], True)


def test_applications_from_one_users_link_name_each_other_and_none_is_the_default():
    reviews, default = create_reviews(*(create_application(requester=create_requester()) for _ in range(2)))
    assert (reviews[1].short_id in reviews[0].warnings[0], default) == (True, None)


@pytest.mark.parametrize(
    "entry_keys", [{"state": "approved"}, {"state": "approved", "expires": "2020-01-01", "scopes": []}]
)
def test_an_application_does_not_prefill_an_existing_approval(entry_keys):
    assert create_reviews(create_proven_application(HOST), **entry_keys)[1] is None

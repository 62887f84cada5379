"""`EffectivePolicy.decide_cached` never returns a decision that `decide` would not."""

import pytest
from msgspec.structs import replace

from gateway.auth.caller import Caller, Registration
from gateway.policy import effective
from gateway.policy.effective import EffectivePolicy
from gateway.policy.selector import ClientSelector
from gateway.policy.workspace_denials import DenialIndex, DeniedConnector
from tests.policy.helpers import ID, NOW, TODAY, build_policy, make_id_entry

EXPIRY = NOW + 86400
URI = "https://acme.example/callback"


def make_caller(digest=b"first", client_id=ID):
    return Caller(client_id, "user", "ws_alder", {}, scopes=frozenset(), expires_at=0, digest=digest)


@pytest.fixture
def evaluation_times(monkeypatch):
    times, decide = [], EffectivePolicy.decide
    monkeypatch.setattr(
        EffectivePolicy, "decide", lambda self, caller, now: times.append(now) or decide(self, caller, now)
    )
    return times


@pytest.mark.parametrize("terms", [{}, {"expires": TODAY}])
def test_each_caller_is_evaluated_once(evaluation_times, terms):
    policy = EffectivePolicy(build_policy(make_id_entry(**terms)), ())
    callers = [make_caller(), make_caller(b"second", "unknown")]

    modes = [policy.decide_cached(caller, now).mode for now in (NOW, EXPIRY - 1) for caller in callers]

    assert (modes, evaluation_times) == (["live", "sample"] * 2, [NOW, NOW])


@pytest.mark.parametrize("is_deferred", [False, True])
def test_an_approval_ends_at_its_expiry_in_any_order_of_requests(is_deferred):
    expiring, caller = build_policy(make_id_entry(expires=TODAY)), make_caller()
    policy = (
        EffectivePolicy(build_policy(make_id_entry()), (), [expiring])
        if is_deferred
        else EffectivePolicy(expiring, ())
    )

    modes = [policy.decide_cached(caller, now).mode for now in (EXPIRY - 1, EXPIRY, EXPIRY - 1, EXPIRY + 1)]

    assert modes == ["live", "sample", "live", "sample"]


def test_a_workspace_denial_and_its_removal_apply_at_once():
    denials, caller = DenialIndex(), make_caller()
    policy = EffectivePolicy(build_policy(make_id_entry(connector="acme")), (), denials=denials)
    modes = [policy.decide_cached(caller, NOW).mode]

    for connectors in ([DeniedConnector("acme", (ClientSelector.from_id(ID),))], []):
        denials.set_workspace("ws_alder", frozenset(connectors))
        modes.append(policy.decide_cached(caller, NOW).mode)

    assert modes == ["live", "denied", "live"]


def test_the_same_token_with_a_new_registration_is_evaluated_again():
    policy = EffectivePolicy(build_policy({"redirect_uris": [URI], "state": "approved"}), ())
    callers = [
        replace(make_caller(), registration=Registration(uris))
        for uris in ((URI,), (URI, "https://other.example/callback"))
    ]

    assert [policy.decide_cached(caller, NOW).mode for caller in callers] == ["live", "sample"]


def test_the_cache_is_emptied_when_it_is_full(monkeypatch, evaluation_times):
    monkeypatch.setattr(effective, "MAX_CACHED_CALLERS", 2)
    policy, first, second = EffectivePolicy(build_policy(), ()), make_caller(), make_caller(b"second")

    for offset, caller in enumerate([first, first, second, first]):
        policy.decide_cached(caller, NOW + offset)

    assert evaluation_times == [NOW, NOW + 2, NOW + 3]

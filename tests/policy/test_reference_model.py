"""Compares the indexed engine with a direct implementation of the documented rules, on random policies."""

import dataclasses
import random
import re
from collections import Counter

from msgspec.structs import replace

from gateway.auth.caller import Registration
from gateway.policy.blocks import Block
from gateway.policy.connector_ids import is_policy_id
from gateway.policy.effective import EffectivePolicy
from tests.policy.helpers import NOW, TODAY, YESTERDAY, build_policy, make_identity

IDS = [
    "key",
    "https://a.example/x/1",
    "https://a.example/x/2",
    "https://a.example/y/1",
    "https://b.example/x/1",
]
PATTERNS = ["https://a.example/*/1", "https://a.example/x/*", "https://a.example/*/*", "https://b.example/*"]
CLAIMS = [{"team": "red"}, {"team": "blue"}, {"tier": "gold", "team": "red"}, {"team": "red", "tier": "gold"}]
URIS = ["https://a.example/1", "https://a.example/2", "http://localhost:1/cb", "app://a.example/cb"]
URI_LISTS = [URIS[:1], URIS[:2], URIS[1:3], URIS[2:], URIS[3:]]
CONNECTOR_IDS = ["one", "two", "three"]
SCOPES, WORKSPACES, FIELDS = frozenset("rwx"), "ab", "fg"


def choose_subset(rng, items):
    return [item for item in sorted(items) if rng.random() < 0.6]


def generate_entry(rng, states=("approved",) * 6 + ("pending", "pending", "denied")):
    selector, choices = rng.choice(
        [("id", IDS), ("id_pattern", PATTERNS), ("claims", CLAIMS), ("redirect_uris", URI_LISTS)]
    )
    candidate_terms = {
        "machine": True,
        "scopes": choose_subset(rng, SCOPES),
        "workspaces": choose_subset(rng, WORKSPACES),
        "expires": rng.choice([TODAY, YESTERDAY]),
        "hide": choose_subset(rng, FIELDS),
    }
    terms = {name: value for name, value in candidate_terms.items() if rng.random() < 0.3}
    keys = {"connector": rng.choice([None, *CONNECTOR_IDS]), "native": True, "state": rng.choice(states)}
    return {selector: rng.choice(choices)} | keys | terms


def generate_connector_denial(rng):
    only_for = rng.choice([{}, {"only_for": {"workspaces": ["a"]}}])
    return {"connector": rng.choice(CONNECTOR_IDS), "state": "denied"} | only_for


def add_registration(rng, identity):
    registration = Registration(tuple(rng.sample(URIS, rng.choice([1, 1, 2]))), verified=rng.random() < 0.9)
    return replace(identity, registration=rng.choice([None, registration, registration]))


def generate_cases(seed):
    rng = random.Random(seed)
    for _ in range(400):
        entries = [generate_entry(rng) for _ in range(rng.randrange(7))]
        entries += [generate_connector_denial(rng)] if rng.random() < 0.4 else []
        settings = {
            "default": rng.choice(["pending", "denied"]),
            "api_keys": rng.choice(["workspace_claim", "ask_api", "none"]),
        }
        identities = [
            make_identity(
                rng.choice(["user", "user", "machine", "other"]),
                rng.choice([None, *WORKSPACES]),
                rng.choice(IDS),
                rng.choice(
                    [{}, {"team": choose_subset(rng, ["red", "blue"]), "tier": choose_subset(rng, ["gold"])}]
                ),
            )
            for _ in range(12)
        ]
        yield rng, entries, settings, [add_registration(rng, each) for each in identities]


def matches_entry(entry, identity):
    if "id" in entry:
        return entry["id"] == identity.client_id
    if "id_pattern" in entry:
        return re.fullmatch(re.escape(entry["id_pattern"]).replace(r"\*", "[^/]+"), identity.client_id)
    if "claims" in entry:
        return all(value in identity.claims.get(name, []) for name, value in entry["claims"].items())
    if "redirect_uris" not in entry or not (registration := identity.registration):
        return False
    are_listed = [uri in entry["redirect_uris"] for uri in registration.redirect_uris]
    if entry["state"] == "approved":
        return all(are_listed) and registration.verified and identity.kind == "user"
    return any(are_listed)


def get_selector(entry):
    return {key: entry[key] for key in ("id", "id_pattern", "claims", "redirect_uris") if key in entry}


def list_matching_connectors(entries, identity):
    """Return the key of each matching entry. One without a key takes that of an entry with its selector."""
    keyed_entries = [entry for entry in entries if entry["connector"]]
    return [
        entry["connector"]
        or min(
            (each["connector"] for each in keyed_entries if get_selector(each) == get_selector(entry)),
            default=None,
        )
        for entry in entries
        if matches_entry(entry, identity)
    ]


def evaluate_reference_model(entries, identity, default, api_keys):
    """Return the mode, with its cause or, for live data, with the scopes and the hidden paths."""
    denied, pending, approved = (
        [entry for entry in entries if entry["state"] == state and matches_entry(entry, identity)]
        for state in ("denied", "pending", "approved")
    )
    default = {"pending": "sample", "denied": "denied"}[default]
    denied += [
        entry
        for entry in entries
        if not get_selector(entry)
        and entry["connector"] in list_matching_connectors(entries, identity)
        and ("only_for" not in entry or identity.workspace in entry["only_for"]["workspaces"])
    ]
    if denied:
        return "denied", "entry"
    is_overridden = any("id" in entry for entry in approved) and not any("id" in entry for entry in pending)
    if pending and not is_overridden:
        return "sample", "entry"
    if any(entry.get("expires") == YESTERDAY for entry in approved):
        return default, "expired"
    if any(identity.workspace not in entry["workspaces"] for entry in approved if "workspaces" in entry):
        return "sample", "outside"
    is_api_key = api_keys == "ask_api" or (api_keys == "workspace_claim" and identity.workspace)
    is_live_by_kind = {
        "user": approved,
        "machine": is_api_key or any(entry.get("machine") for entry in approved),
        "other": False,
    }
    if not is_live_by_kind[identity.kind]:
        return default, "default"
    scopes = SCOPES.intersection(*(entry.get("scopes", SCOPES) for entry in approved))
    return "live", (scopes, {field for entry in approved for field in entry.get("hide", [])})


def get_scopes_and_hidden_paths(decision):
    return (
        SCOPES if decision.restrictions.scopes is None else decision.restrictions.scopes,
        decision.restrictions.hide,
    )


def test_the_engine_equals_the_reference_model_for_any_entry_order():
    outcome_counts = Counter()
    for rng, entries, settings, identities in generate_cases(1):
        policy = build_policy(*rng.sample(entries, len(entries)), **settings)
        ordered_policy = build_policy(*entries, **settings)
        for identity in identities:
            decision, (mode, detail) = (
                policy.decide(identity, NOW),
                evaluate_reference_model(entries, identity, **settings),
            )
            assert decision.mode == mode, (entries, settings, identity)
            assert mode != "live" or get_scopes_and_hidden_paths(decision) == detail, (
                entries,
                settings,
                identity,
            )
            connector_id, keys = (
                policy.identify_connector(identity),
                list_matching_connectors(entries, identity),
            )
            assert is_policy_id(connector_id) == bool(keys), (entries, identity)
            assert (connector_id in keys) if connector_id in CONNECTOR_IDS else (None in keys or not keys)
            assert connector_id == ordered_policy.identify_connector(identity)
            outcome_counts[mode if mode == "live" else (mode, detail)] += 1
    assert len(outcome_counts) == 8
    assert min(outcome_counts.values()) > 50


def test_an_additional_entry_never_relaxes_a_restriction():
    narrowed_count = 0
    for rng, entries, settings, identities in generate_cases(2):
        # With a key it could move an entry that has none to another connector.
        extra_entry = generate_entry(rng) | {"connector": None}
        base_policy, extended_policy = (
            build_policy(*entries, **settings),
            build_policy(*entries, extra_entry, **settings),
        )
        for identity in identities:
            before, after = base_policy.decide(identity, NOW), extended_policy.decide(identity, NOW)
            if after.mode != "live":
                continue
            case = (entries, extra_entry, settings, identity)
            if before.mode == "live":
                assert get_scopes_and_hidden_paths(after)[0] <= get_scopes_and_hidden_paths(before)[0], case
                assert after.restrictions.hide >= before.restrictions.hide, case
                narrowed_count += get_scopes_and_hidden_paths(after) != get_scopes_and_hidden_paths(before)
            else:  # Only an approval gives access, and only if no entry had already decided.
                assert extra_entry["state"] == "approved", case
                assert before.rule == "default" or ("id" in extra_entry and "pending" in before.reason), case
    assert narrowed_count > 20


def mutate_entries(rng, entries, identities):
    """Return another policy's entries, in which every entry is an approval without restrictions."""
    approvals = [{"id": identity.client_id} for identity in rng.sample(identities, rng.randrange(3))]
    for entry in filter(get_selector, entries):
        key = {"connector": rng.choice([entry["connector"], None, "renamed", rng.choice(CONNECTOR_IDS)])}
        if uris := entry.get("redirect_uris"):
            uri_lists = rng.choice([[uris], [[uri] for uri in uris], [[*uris, rng.choice(URIS)]], [URIS]])
            approvals += [{"redirect_uris": each} | key for each in uri_lists]
        else:
            approvals.append(get_selector(entry) | key)
    return [each | {"state": "approved", "native": True, "machine": rng.random() < 0.5} for each in approvals]


def test_a_caller_that_a_connector_s_blocks_refuse_is_never_live_under_another_policy():
    prevented_count = 0
    for rng, entries, settings, identities in generate_cases(3):
        base = build_policy(*entries, **settings)
        for connector_id in base.entries_by_connector:
            workspaces = rng.choice([(), ("a",)])
            blocks = [
                Block(dataclasses.replace(part, workspaces=workspaces), connector=connector_id)
                for selector in base.list_selectors(connector_id)
                for part in selector.split_values()
            ]
            policy = EffectivePolicy(base, blocks)
            refused = [each for each in identities if policy.decide(each, NOW).code == "blocked"]
            for identity in identities:
                if base.identify_connector(identity) == connector_id and identity.workspace == "a":
                    assert policy.decide(identity, NOW).mode == "denied", (entries, connector_id, identity)
            for _ in range(3 if refused else 0):
                other_entries = mutate_entries(rng, entries, identities)
                other_policy = EffectivePolicy(build_policy(*other_entries, api_keys="ask_api"), blocks)
                for identity in refused:
                    case = (entries, connector_id, other_entries, identity)
                    assert other_policy.decide(identity, NOW).mode != "live", case
                    prevented_count += other_policy.base.decide(identity, NOW).mode == "live"
    assert prevented_count > 1000

"""Factories for policies, entries and identities."""

from datetime import UTC, datetime

from msgspec.structs import replace

from gateway.auth.caller import Identity, Registration
from gateway.policy.context import PolicyContext
from gateway.policy.effective import EffectivePolicy
from gateway.policy.engine import Policy
from gateway.policy.known_connectors import read_known_connectors
from gateway.policy.model import PolicyFile
from tests.harness import ROOT

ID = "https://acme.example/oauth/one/client.json"
PATTERN = "https://acme.example/oauth/*/client.json"
CLAIM = {"ext.connector": "acme"}
LINES = {"default": 2, "api_keys": 3} | {f"clients[{index}]": 10 + index for index in range(10)}
NOW = datetime(2027, 7, 1, tzinfo=UTC).timestamp()
YESTERDAY, TODAY = "2027-06-30", "2027-07-01"
CONNECTORS_PATH = ROOT / "config/connectors.yaml"
KNOWN_CONNECTORS = read_known_connectors(CONNECTORS_PATH, CONNECTORS_PATH.read_bytes())


def build_policy(*entries, only_workspace=None, workspace_claims=(), **settings):
    file = PolicyFile.model_validate({"version": 1, "clients": list(entries)} | settings)
    return Policy(
        file, LINES, PolicyContext(only_workspace=only_workspace, workspace_claims=workspace_claims)
    )


def defer_policy(base, newer):
    return EffectivePolicy(base, (), [newer])


def make_id_entry(state="approved", **terms):
    return {"id": ID, "state": state} | terms


def make_pattern_entry(state="approved", **terms):
    return {"id_pattern": PATTERN, "state": state} | terms


def make_claim_entry(state="approved", **terms):
    return {"claims": CLAIM, "state": state} | terms


def make_identity(kind="user", workspace="ws_alder", client_id=ID, claims=None):
    """Return, by default, a user that the id, pattern and claim entries all match."""
    return Identity(client_id, kind, workspace, {"ext.connector": ["acme"]} if claims is None else claims)


def make_registered_identity(*uris, kind="user", **registration_fields):
    return replace(make_identity(kind), registration=Registration(uris, **registration_fields))

"""A policy file of each released format version loads completely."""

from pathlib import Path

from gateway.auth.caller import Identity
from gateway.config.load import load_snapshot
from tests.harness import Site

END_OF_JUNE_2027 = 1814400000


def test_version_1_loads_completely(tmp_path):
    site = Site(tmp_path)
    site.write_policy(Path(__file__).with_name("version-1.yaml").read_text())
    policy = load_snapshot(site.config).policy  # This also runs the file's own tests.
    assert (len(policy.file.tests), policy.file.clients[0].note) == (9, "Reviewed")
    assert policy.decide(Identity("connector", "user", None, {}), 0).rate == (5, 1)
    pilot = Identity("anyone", "user", "ws_pilot", {"ext.connector": ["pilot"]})
    decision = policy.decide(pilot, END_OF_JUNE_2027 - 1)
    assert (decision.mode, decision.restrictions.hide, decision.rate) == (
        "live",
        {"person.linkedinUrl"},
        (500, 60),
    )
    assert policy.decide(pilot, END_OF_JUNE_2027).mode == "denied"

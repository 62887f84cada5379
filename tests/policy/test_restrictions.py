"""The table of restriction fields, and the operations on `Restrictions`."""

from gateway.policy.model import Entry, RateLimits
from gateway.policy.restrictions import RESTRICTION_FIELDS, Restrictions
from gateway.policy.values import Rate

OTHER_ENTRY_KEYS = {
    *("id", "id_pattern", "claims", "redirect_uris", "only_for"),
    *("state", "machine", "name", "note", "decided_by", "decided_at"),
    *("connector", "message", "native"),
}


def test_every_restricting_key_of_an_entry_has_a_field():
    paths = {(key,) for key in Entry.model_fields.keys() - OTHER_ENTRY_KEYS - {"rate_limits"}}
    paths |= {("rate_limits", key) for key in RateLimits.model_fields}
    assert {field.entry_path for field in RESTRICTION_FIELDS.values()} == paths
    assert tuple(RESTRICTION_FIELDS) == Restrictions.__struct_fields__


def test_format_value_sorts_a_list_and_names_an_empty_one():
    format_scopes = RESTRICTION_FIELDS["scopes"].format_value
    assert (format_scopes({"b", "a"}), format_scopes(set())) == ("a, b", "none")
    assert RESTRICTION_FIELDS["live_rate"].format_value(Rate(5, 60)) == "5/minute"

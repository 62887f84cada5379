"""Verifies bearer tokens. No other package constructs a `Caller`."""

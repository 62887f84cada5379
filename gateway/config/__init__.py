"""Loads the operator's files into one immutable, validated snapshot, which a reload replaces atomically."""

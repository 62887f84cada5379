"""Exports the store to a file, and merges such a file into a store."""

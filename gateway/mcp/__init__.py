"""Parses MCP messages and encodes results, for every protocol revision. Performs no I/O."""

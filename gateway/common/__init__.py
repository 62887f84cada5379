"""Shared utilities: YAML and JSON parsing, config model types, URL validation and file I/O."""

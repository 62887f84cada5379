"""Serves tool calls from fixtures. Performs no I/O, and cannot import the API client."""

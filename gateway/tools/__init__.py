"""Converts tool arguments to REST requests, and response bodies to tool results. Performs no I/O."""

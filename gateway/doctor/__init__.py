"""Checks a running deployment over HTTP, and reports a fix for each failure."""

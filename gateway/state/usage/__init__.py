"""Calls and rows by UTC day, connector, workspace, tool and outcome."""

def make_tool(arguments=None, **overrides):
    defaults = {"name": "t", "description": "d", "scope": "read:icp", "path": "/t"}
    return defaults | {"arguments": arguments or {}, "sample": {"file": "icp.json"}} | overrides


def make_hide_policy(*paths):
    """Return a policy that hides `paths` from `approved` (live data) and from `pilot` (samples)."""
    entry = {"state": "approved", "hide": list(paths)}
    return {"clients": [{"id": "approved", **entry}, {"id": "pilot", "workspaces": ["ws_other"], **entry}]}


def get_audit_outcomes(gateway):
    return [line["outcome"] for line in gateway.read_audit_log()]

"""JSON-RPC messages."""

PING = {"jsonrpc": "2.0", "id": 1, "method": "ping"}


def build_call(request_id, tool, **arguments):
    return {
        "jsonrpc": "2.0",
        "id": request_id,
        "method": "tools/call",
        "params": {"name": tool, "arguments": arguments},
    }

"""The anonymous endpoints below /mcp/. Nothing on the request path imports this package."""

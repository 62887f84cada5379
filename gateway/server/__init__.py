"""The HTTP server: routes requests through their stages, and maps errors to status codes."""

"""An MCP sidecar for a REST API: live data for approved connectors, samples for the rest."""

__version__ = "0.3.0"

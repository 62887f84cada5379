"""Convert OpenAPI documents to a tool catalog and fixtures. The request path does not use this package."""

"""A complete loopback deployment with a mock issuer and a mock REST API. Not for production."""

"""The API client. It requires a `Live` decision, and is the only access to customer data."""

"""The admin API, below /api/v1 on the admin listener."""

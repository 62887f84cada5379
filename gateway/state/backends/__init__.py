"""The storage backends of the state store: SQLite, and Valkey or Redis."""

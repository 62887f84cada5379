"""State shared between processes, in SQLite or Valkey/Redis: clients, rate counters, blocks, sessions."""

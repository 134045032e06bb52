"""The database: saved facts, archived histories and large payloads."""

"""Data that is stored in histories or crosses the workflow boundary. Only add fields, with defaults."""

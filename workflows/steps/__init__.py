"""One step of a run: its key, approval, body, supervision and undo."""

"""Values to and from JSON: messages, validation, and limits on size."""

"""The goalward command."""

"""Runs users' code away from the worker's own event loop."""

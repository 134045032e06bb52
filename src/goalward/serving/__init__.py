"""Runs over HTTP: the AG-UI router and the cockpit."""

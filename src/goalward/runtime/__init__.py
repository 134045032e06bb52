"""Wiring: the connection, the embedded server, the worker and the client."""

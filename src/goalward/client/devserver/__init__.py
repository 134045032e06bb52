"""The embedded Temporal server, and the program that it needs."""

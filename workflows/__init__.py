"""Deterministic code: the run, the tool loop, supervision. No I/O and no user code."""

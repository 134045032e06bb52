"""Deterministic code: the engine that carries out a run. No I/O and no user code."""

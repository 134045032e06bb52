"""Deterministic code: the engines that carry out a run. No I/O and no user code."""

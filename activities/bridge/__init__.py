"""Connects a Context in a running action to its run's workflow."""

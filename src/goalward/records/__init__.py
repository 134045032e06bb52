"""Typed records that cross the workflow boundary. They are stored in histories: only add to them."""

"""Helpers for text: what people read, what models write, and what payloads can hold."""

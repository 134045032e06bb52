"""Puts an agent's conversations on the web, inside your own FastAPI application."""

from goalward.web.access import Access, thread_id
from goalward.web.router import agui

__all__ = ["Access", "agui", "thread_id"]

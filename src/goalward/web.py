"""Puts an agent's conversations on the web, inside your own FastAPI application."""

from goalward.serving.agui.access import Access, thread_id
from goalward.serving.agui.router import agui

__all__ = ["Access", "agui", "thread_id"]

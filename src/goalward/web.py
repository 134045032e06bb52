"""Puts an agent's conversations, and the cockpit, inside your own FastAPI application."""

from goalward.serving.agui.access import Access, thread_id
from goalward.serving.agui.router import agui
from goalward.serving.cockpit.asgi_app import cockpit
from goalward.serving.cockpit.permissions import CockpitAccess

__all__ = ["Access", "CockpitAccess", "agui", "cockpit", "thread_id"]

"""Puts agents on the web, inside your own FastAPI application: for people, for models and for other agents."""

from goalward.serving.agui.router import agui
from goalward.serving.agui.run_input import thread_id
from goalward.serving.cockpit.asgi_app import cockpit
from goalward.serving.cockpit.permissions import CockpitAccess
from goalward.serving.optional_routers import a2a, mcp
from goalward.serving.service import Access

__all__ = ["Access", "CockpitAccess", "a2a", "agui", "cockpit", "mcp", "thread_id"]

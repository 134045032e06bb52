"""Where the checkout is, and what tests use in and beside it."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
NPM_PACKAGES = ROOT / ".cache" / "mcp" / "node_modules"
MCP_SHOP = ROOT / "tests" / "authoring" / "tools" / "mcp_shop.py"

"""What the fork server imports once, so that no command which is forked from it has to. See `forked.py`.

The commands' own modules and the examples are left out, since they read the environment as they are imported.
"""

import gc
import importlib

for name in (
    *("goalward.agent", "goalward.hosting.serve", "goalward.hosting.in_process", "goalward.replay"),
    *("goalward.serving.cockpit.server", "goalward.authoring.tools.decorator"),
    *("genai_prices", "openai", "pytest", "rich.table", "sqlalchemy.dialects.sqlite", "typer"),
):
    importlib.import_module(name)
gc.freeze()

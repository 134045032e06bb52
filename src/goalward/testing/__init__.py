"""Test an agent with no key: a scripted model, and the pytest fixture `run_agent`."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from goalward.testing.case_assertion import assert_scores
    from goalward.testing.flow_assertion import assert_guarded
    from goalward.testing.scripted import ScriptedModel, call
    from goalward.testing.world import TIME_OUT

__all__ = ["TIME_OUT", "ScriptedModel", "assert_guarded", "assert_scores", "call"]


def __getattr__(name: str) -> Any:
    """Import the public names on first use, because pytest loads this package even in projects that never use it."""
    if name not in __all__:
        raise AttributeError(f"module 'goalward.testing' has no attribute {name!r}")
    from goalward.testing import case_assertion, flow_assertion, scripted, world

    homes = {"TIME_OUT": world, "assert_guarded": flow_assertion, "assert_scores": case_assertion}
    return getattr(homes.get(name, scripted), name)

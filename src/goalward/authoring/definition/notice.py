"""What `Agent(on_request=...)` is called with."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from goalward.authoring.definition.callables import open_parameters
from goalward.protocol.status import Request


@dataclass(frozen=True)
class Notice:
    """Word that a run waits for a person. It can come more than once, with the same `run` and `request.id`.

    Sending one is an activity of at most 30 s, for which the run does not wait. A failure is logged, and tried again
    after half the notice's age and at most 15 minutes. A retry of the run sends it again. Replays and the test kit send
    none.

    The nearest `on_request` gets it: that of an agent that was handed the loop, the run's own, or that of a run above.
    A run keeps the receivers that there were at its start, and knows the URLs in `GOALWARD_NOTIFY` by position, so add
    new ones at the end. Give each recipient a URL of its own, since Apprise fails a URL as a whole.

    Attributes:
        run: The id of the run to answer, which may be a sub-run.
        agent: The name of that run's agent.
        request: The approval or the question. Its `text` may come from anyone, so do not treat it as markup.
        url: The run's page in the cockpit.
    """

    run: str
    agent: str
    request: Request
    url: str


def arguments_wanted(on_request: Callable[..., Any]) -> int:
    """Return 1 for a function that takes the notice, and 2 for one that takes `ctx` next."""
    parameters = [p for p in open_parameters(on_request) if p.kind not in (p.KEYWORD_ONLY, p.VAR_KEYWORD)]
    return len(parameters[:1]) + sum(p.default is p.empty and p.kind is not p.VAR_POSITIONAL for p in parameters[1:])

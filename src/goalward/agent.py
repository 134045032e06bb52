"""`Agent`: a definition, and the two methods that run it in this process."""

import asyncio
import builtins
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from goalward.authoring.definition.agent_definition import AgentDefinition
from goalward.core.errors import GoalwardError
from goalward.identity.origins import current_origin
from goalward.protocol.events import Event

if TYPE_CHECKING:  # The worker is imported on first use, so that declaring an agent does not load it.
    from goalward.client.outcome import Outcome


class Agent(AgentDefinition):
    """A set of typed actions and goals. Each run plans the cheapest route to a goal, as one Temporal workflow."""

    async def run(
        self, input: Any = None, *, listeners: Iterable[Callable[[Event], Any]] = (), deps: Any = ..., **options: Any
    ) -> "Outcome":
        """Run the agent to its end on a worker in this process, starting the embedded server if need be.

        Calls share that worker. It stops a minute after the last one, or when the process exits.

        Args:
            input: A message, a list of messages, or the same as JSON data. None if the agent takes no input.
            listeners: Functions, plain or async, that are called with each event of the run.
            deps: What this run's actions and tools get as `ctx.deps`. Their async code then runs on the caller's loop.
            **options: Run options, such as `goal`, `model` or `budget_usd`. They override the agent's.

        Returns:
            `Completed`, `Stuck` or `Failed`. A run that does not reach its goal is an outcome, not an exception.
        """
        from goalward.hosting.in_process import start_call

        return await asyncio.wrap_future(start_call(self, input, tuple(listeners), deps, options, blocks_thread=False))

    def run_sync(
        self, input: Any = None, *, listeners: Iterable[Callable[[Event], Any]] = (), deps: Any = ..., **options: Any
    ) -> "Outcome":
        """Run the agent as `run` does, and block until it ends. Any number of threads may call it at once.

        Args:
            input: A message, a list of messages, or the same as JSON data. None if the agent takes no input.
            listeners: Functions, plain or async, that are called with each event of the run.
            deps: What this run's actions and tools get as `ctx.deps`.
            **options: Run options, such as `goal`, `model` or `budget_usd`. They override the agent's.

        Returns:
            `Completed`, `Stuck` or `Failed`.

        Raises:
            GoalwardError: An event loop is running in this thread, other than a notebook's.
        """
        from goalward.hosting.in_process import start_call

        if _would_block_a_loop():
            raise GoalwardError(
                f"{self.name}: an event loop is running here, so use `await agent.run(...)`. "
                'At the top of a file, put it under `if __name__ == "__main__":`.'
            )
        call = start_call(self, input, tuple(listeners), deps, options, blocks_thread=True)
        try:
            return call.result()
        finally:
            call.cancel()  # After Ctrl-C.


def _would_block_a_loop() -> bool:
    """Return whether this thread runs an event loop. A notebook's cell does too, but is expected to block it."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return not (hasattr(builtins, "__IPYTHON__") and current_origin().module == "__main__")

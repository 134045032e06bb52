"""Lets workflow code call a function of the worker that runs it, through the SDK's experimental extern functions.

One process can have several workers with different listeners, so a global variable cannot serve.
"""

from collections.abc import Callable
from typing import Any

from temporalio import worker, workflow

_NAME = "goalward.listener"


class ProvideListener(worker.Interceptor):
    """Gives a worker's workflows the function that `tell_listener` calls."""

    def __init__(self, listener: Callable[[Any, str], None]) -> None:
        self._listener = listener

    def workflow_interceptor_class(self, input: worker.WorkflowInterceptorClassInput) -> None:
        input.unsafe_extern_functions[_NAME] = self._listener


def tell_listener(event: Any) -> None:
    """Call the worker's listener with the event and the execution's id, unless history is being replayed."""
    if (listener := workflow.extern_functions().get(_NAME)) and not workflow.unsafe.is_replaying_history_events():
        listener(event, workflow.info().run_id)

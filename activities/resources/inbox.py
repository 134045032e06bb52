"""Where the results of calls arrive for the bodies that run on this worker."""

import asyncio
import secrets
from collections.abc import Callable

from temporalio import activity
from temporalio.common import RawValue

from goalward.protocol.bridge import DELIVERY_ACTIVITY, Deliveries, Delivery
from goalward.protocol.record import unpack

Receive = Callable[[Delivery, bool], None]
"""Takes a delivery, and whether the workflow has handed it over in memory."""
_MOST_EXECUTIONS = 1000


def queue_beside(task_queue: str, suffix: str) -> str:
    """Return the name of a helper queue. The first part is cut, since a server may take only 255 bytes."""
    return f"{task_queue.encode()[:200].decode(errors='ignore')}.{suffix}"


class Inbox:
    """Takes the deliveries on this worker's own task queue, and hands each to the body that awaits it."""

    def __init__(self, task_queue: str) -> None:
        self.address = queue_beside(task_queue, f"inbox.{secrets.token_hex(8)}")
        """A task queue that only this worker polls."""
        self._receivers: dict[str, Receive] = {}
        self._executions: dict[str, None] = {}
        """Those whose workflow code has run on this worker lately, oldest first."""

    def note_workflow_task(self, execution: str) -> None:
        """Note that an execution's workflow code runs on this worker."""
        self._executions.pop(execution, None)
        self._executions[execution] = None
        if len(self._executions) > _MOST_EXECUTIONS:
            del self._executions[next(iter(self._executions))]

    def has_workflow_of(self, execution: str) -> bool:
        """Return whether the execution's workflow seems to be on this worker. A wrong yes costs a second."""
        return execution in self._executions

    def open(self, receive: Receive) -> str:
        """Return a ticket. Each delivery that names it goes to `receive`, until `close`."""
        ticket = secrets.token_hex(8)
        self._receivers[ticket] = receive
        return ticket

    def close(self, ticket: str) -> None:
        self._receivers.pop(ticket, None)

    @activity.defn(name=DELIVERY_ACTIVITY)
    async def deliver(self, raw: RawValue) -> None:
        """Hand the results over once Temporal has been told that they arrived, which ends this activity's task.

        If a body got them sooner, it could end the run just as that news came in, and Temporal would fail the run's
        last workflow task for leaving an event unhandled.
        """
        deliveries, task = unpack(Deliveries, raw), asyncio.current_task()
        assert task is not None
        task.add_done_callback(lambda _: self.hand_over(deliveries, in_memory=False))

    def hand_over(self, deliveries: Deliveries, in_memory: bool = True) -> None:
        for delivery in deliveries.deliveries:
            if receive := self._receivers.get(delivery.ticket):  # Else its attempt has ended.
                receive(delivery, in_memory)

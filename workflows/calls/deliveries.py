"""Takes new results from the outboxes to the workers whose bodies wait for them."""

import asyncio
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError

from goalward._sdk.listener import tell_listener
from goalward._sdk.wait_condition import wait_until
from goalward.core.limits import HEARTBEAT_TIMEOUT, KIB
from goalward.protocol.bridge import DELIVERY_ACTIVITY, DELIVERY_ID_PREFIX, Deliveries, Delivery
from goalward.protocol.record import pack

from ..state.frame import Frame, Subscriber
from ..state.run_state import RunState

_MOST_BYTES = 16 * KIB
"""A body fetches larger results by query, or history would hold them twice."""
_SECONDS_TO_CONFIRM = 1
_FIRST_TIMEOUT = timedelta(seconds=30)
_LONGEST_TIMEOUT = timedelta(hours=6)


class DeliveryLoops:
    """Runs one loop for each worker, with one delivery under way at a time. Results that come meanwhile share the next.

    A delivery is repeated until it is confirmed or its body has moved on, so a body never has to ask twice. One to a
    dead worker times out and harms nothing: the body's next attempt calls from a new address.
    """

    def __init__(self, run: RunState) -> None:
        self._run = run
        self._loops: dict[str, asyncio.Task[None]] = {}
        self._sent = 0

    def serve(self, address: str) -> None:
        """Make sure that the bodies on this worker get their results."""
        if address not in self._loops:
            self._loops[address] = asyncio.create_task(self._deliver_while_awaited(address))

    async def _deliver_while_awaited(self, address: str) -> None:
        timeout = _FIRST_TIMEOUT
        while self._subscribers(address):
            if not self._due(address):
                await wait_until(lambda: bool(self._due(address)) or not self._subscribers(address))
                continue
            await self._hand_over_in_memory(address)
            if not (due := self._due(address)):
                continue
            batch = [(one, self._delivery(frame, one, one.seen), frame.outbox.version) for frame, one in due]
            try:
                await self._send(Deliveries(address=address, deliveries=tuple(d for _, d, _ in batch)), timeout)
            except ActivityError:
                timeout = min(timeout * 2, _LONGEST_TIMEOUT)
                continue
            for subscriber, delivery, version in batch:
                subscriber.seen, subscriber.told_idle_since = version, delivery.idle_since_batch
                subscriber.told_to_report = delivery.wants_report
        del self._loops[address]

    async def _hand_over_in_memory(self, address: str) -> None:
        """Give results straight to bodies on this very worker, and wait a moment for them to show that they have them.

        The workflow cannot know that they arrived, so what is still due afterwards needs a delivery.
        """

        def needs_delivery() -> bool:
            due = self._due(address)
            return any(not one.is_beside_run or self._has_other_news(frame, one) for frame, one in due)

        def unhanded() -> list[tuple[Frame, Subscriber]]:
            return [(frame, one) for frame, one in self._due(address) if one.handed < frame.outbox.version]

        if needs_delivery():
            return
        timer = asyncio.create_task(workflow.sleep(_SECONDS_TO_CONFIRM, summary="Handing results over"))
        while self._due(address) and not (needs_delivery() or timer.done()):
            news = unhanded()
            deliveries = tuple(self._delivery(frame, one, max(one.seen, one.handed)) for frame, one in news)
            tell_listener(Deliveries(address=address, deliveries=deliveries))
            for frame, one in news:
                one.handed = frame.outbox.version
            await wait_until(lambda: not self._due(address) or needs_delivery() or timer.done() or bool(unhanded()))
        timer.cancel()

    async def _send(self, deliveries: Deliveries, timeout: timedelta) -> None:
        self._sent += 1
        await workflow.execute_activity(
            DELIVERY_ACTIVITY,
            pack(deliveries),
            activity_id=f"{DELIVERY_ID_PREFIX}{self._sent}",
            task_queue=deliveries.address,
            schedule_to_close_timeout=timeout,
            start_to_close_timeout=timedelta(seconds=HEARTBEAT_TIMEOUT),
            retry_policy=RetryPolicy(initial_interval=timedelta(seconds=0.1), maximum_interval=timedelta(seconds=5)),
        )

    def _subscribers(self, address: str) -> list[tuple[Frame, Subscriber]]:
        frames = self._run.frames
        return [
            (frame, frame.subscriber)
            for frame in frames
            if frame.subscriber and frame.subscriber.caller.address == address
        ]

    def _due(self, address: str) -> list[tuple[Frame, Subscriber]]:
        """Return the bodies on this worker for which there is news."""
        return [
            (frame, subscriber)
            for frame, subscriber in self._subscribers(address)
            if subscriber.seen < frame.outbox.version or self._has_other_news(frame, subscriber)
        ]

    def _has_other_news(self, frame: Frame, subscriber: Subscriber) -> bool:
        """Return whether the body must hear of more than results: that its calls wait, or that it is to report."""
        is_idle_as_told = subscriber.told_idle_since == self._idle_since(frame, subscriber)
        return not is_idle_as_told or subscriber.told_to_report != bool(frame.effects_in_doubt)

    def _idle_since(self, frame: Frame, subscriber: Subscriber) -> int | None:
        """Return the number of the body's last batch if all its calls are held up, else None."""
        is_idle = frame.outbox.under_way and (self._run.is_held_up or frame.paused)
        return subscriber.last_batch if is_idle and not (frame.is_working or frame.effects_in_doubt) else None

    def _delivery(self, frame: Frame, subscriber: Subscriber, after: int) -> Delivery:
        return Delivery(
            ticket=subscriber.caller.ticket,
            changes=frame.outbox.changes(after, _MOST_BYTES, at_least_one=False),
            idle_since_batch=self._idle_since(frame, subscriber),
            refusal=frame.refusal,
            wants_report=bool(frame.effects_in_doubt),
        )

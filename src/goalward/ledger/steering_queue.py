"""The steering messages of a run, from their arrival until a loop reads them."""

from collections import deque

from goalward.protocol.checkpoint import Position
from goalward.protocol.steering import Steer


class SteeringQueue:
    """Messages leave in the order in which they came, each with one `Steered` event."""

    def __init__(self, resumed: Position) -> None:
        self.unread = deque(resumed.steering)
        self.ids = dict.fromkeys(resumed.steering_ids)

    def receive(self, steer: Steer) -> None:
        """Keep a message, unless one with its id has come before."""
        if steer.id in self.ids:
            return
        self.unread.append(steer)
        if steer.id and not steer.problem:
            self.ids[steer.id] = None

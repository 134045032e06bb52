"""A run's mailbox and ended steps, and the beliefs that follow from them. Pure: no Temporal calls."""

import copy
from collections import Counter
from collections.abc import Collection, Iterable

from goalward.core.limits import INLINE_BYTES, PAGE_BYTES
from goalward.planning import Beliefs, Domain, Slot
from goalward.protocol.calls import MailboxPage, MailboxQuery, MailboxSnapshot, SmallMailbox
from goalward.protocol.keys import action_key
from goalward.protocol.manifest import Message
from goalward.protocol.steps import StepRecord

_MOST_IN_SNAPSHOT = 200


class StepLog:
    """The steps that have taken effect, with the messages and beliefs that they leave."""

    def __init__(self, domain: Domain, root: str, given: Iterable[Message]) -> None:
        self.domain = domain
        self.given = tuple(given)
        self.steps: list[StepRecord] = []
        """In the order in which they took effect."""
        self.messages: list[Message] = []
        self.size = 0
        """The bytes of all messages, stored ones included."""
        self.next_number = 1
        self.beliefs = Beliefs()
        self.outwaited = 0
        """How many of the steps failed in an outage that was then outwaited."""
        self._root = root
        self.newest: dict[str, Message] = {}
        self._keys_used_up: Counter[str] = Counter()
        self._keys_of_successes: set[str] = set()
        for message in self.given:
            self._post(message)
            self.beliefs = self.beliefs.with_message(domain, message.type)

    def take_number(self) -> int:
        """Return the number for a step that starts now."""
        self.next_number += 1
        return self.next_number - 1

    def record(self, step: StepRecord) -> None:
        """Add a step that has ended, post its output and update the beliefs."""
        self.steps.append(step)
        self.outwaited += step.was_outwaited
        self.next_number = max(self.next_number, step.number + 1)
        # A retry can carry steps whose action today's definition no longer has.
        action = self.domain.action.get(step.action)
        if step.error is not None:
            if action and not step.forgiven:
                self.beliefs = self.beliefs.after_failure(self.domain, action)
            return
        self._keys_of_successes.add(step.key)
        output = step.output.type if step.output else None
        if step.output:
            self._post(step.output)
        if action:
            self.beliefs = self.beliefs.after_success(self.domain, action, output)
        elif output:
            self.beliefs = self.beliefs.with_message(self.domain, output)

    def with_steps(self, steps: Collection[StepRecord]) -> "StepLog":
        """Return a log to read from, in which these steps have taken effect too."""
        steps = [step for step in steps if step.key not in self._keys_of_successes]
        if not steps:
            return self
        twin = copy.copy(self)
        twin.steps, twin.messages, twin.newest, twin._keys_of_successes = [], [*self.messages], {**self.newest}, set()
        for step in steps:
            twin.record(step)
        return twin

    def key_for(self, action: str, undone: Collection[str], in_use: Collection[str] = ()) -> str:
        """Return the action's first idempotency key that has neither succeeded nor been undone, and is not in use."""
        earlier = self._keys_used_up[action]
        while True:
            key = action_key(self._root, action, earlier)
            if key in self._keys_of_successes or key in undone:
                self._keys_used_up[action] += earlier == self._keys_used_up[action]
            elif key not in in_use:
                return key
            earlier += 1

    def fill(self, slots: Iterable[Slot]) -> tuple[Message, ...]:
        """Return the messages that these slots get, oldest first."""
        bound = self.beliefs.bind(self.domain, slots)
        return tuple(self.newest[live.type] for live in self.beliefs.live if live.type in bound)

    def messages_at(self, refs: Collection[tuple[int, str]]) -> tuple[Message, ...]:
        return tuple(message for message in self.messages if message.ref in refs)

    def page(self, query: MailboxQuery) -> MailboxPage:
        """Answer a read of `ctx.mailbox`."""
        if query.newest_live and query.type:
            return MailboxPage(messages=self.fill([Slot("newest", (query.type,))]))
        wanted = [m for m in self.messages if query.type is None or query.type in self.domain.kinds(m.type)]
        end, size = query.offset, 0
        while end < len(wanted) and size < PAGE_BYTES:
            size += min(wanted[end].size, INLINE_BYTES) + 64
            end += 1
        return MailboxPage(messages=tuple(wanted[query.offset : end]), more=end < len(wanted))

    def small_mailbox(self) -> SmallMailbox:
        """Answer all reads of `ctx.mailbox` at once, if that is cheap."""
        if self.size >= INLINE_BYTES or len(self.messages) > _MOST_IN_SNAPSHOT:
            return SmallMailbox()
        positions: dict[str, list[int]] = {}
        for position, message in enumerate(self.messages):
            for kind in self.domain.kinds(message.type):
                positions.setdefault(kind, []).append(position)
        place = {message.ref: position for position, message in enumerate(self.messages)}
        live = {kind: place[found.ref] for kind in positions for found in self.fill([Slot("newest", (kind,))])}
        fields = {"messages": self.messages, "positions": positions, "newest_live": live}
        return SmallMailbox(snapshot=MailboxSnapshot.model_validate(fields))

    def _post(self, message: Message) -> None:
        self.messages.append(message)
        self.newest[message.type] = message
        self.size += message.size

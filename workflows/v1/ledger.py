"""A run's mailbox and steps, and the beliefs that follow from them. Pure: no Temporal calls."""

from collections import Counter
from collections.abc import Iterable

from goalward.planning import Beliefs, Domain, Slot
from goalward.records.base import digest
from goalward.records.calls import MailboxPage, MailboxQuery
from goalward.records.manifest import Message
from goalward.records.steps import StepRecord

from .limits import PAGE_BYTES


class Ledger:
    def __init__(self, domain: Domain, root: str, given: Iterable[Message]) -> None:
        self.domain = domain
        self.given = tuple(given)
        self.steps: list[StepRecord] = []
        self.messages: list[Message] = []
        self.size = 0
        self.next_step = 1
        self.beliefs = Beliefs()
        self._root = root
        self._newest: dict[str, Message] = {}
        self._successes: Counter[str] = Counter()
        self._used_keys: set[str] = set()
        for message in self.given:
            self._post(message)
            self.beliefs = self.beliefs.with_message(domain, message.type)

    def record(self, step: StepRecord) -> None:
        self.steps.append(step)
        self.next_step = step.number + 1
        # A retry can carry steps whose action today's definition no longer has.
        action = self.domain.action.get(step.action)
        if step.error is not None:
            if action and not step.forgiven:
                self.beliefs = self.beliefs.after_failure(self.domain, action)
            return
        self._used_keys.add(step.key)
        output = step.output.type if step.output else None
        if step.output:
            self._post(step.output)
        if action:
            self.beliefs = self.beliefs.after_success(self.domain, action, output)
        elif output:
            self.beliefs = self.beliefs.with_message(self.domain, output)

    def key_for(self, action: str, undone: set[str]) -> str:
        """The action's first key that no success has used.

        It depends on neither the step nor the input, so a reset that takes another route still pays once.
        """
        while True:
            key = digest(self._root, action, self._successes[action])
            if key not in self._used_keys and key not in undone:
                return key
            self._successes[action] += 1

    def fill(self, slots: Iterable[Slot]) -> tuple[Message, ...]:
        """The messages that these slots get, oldest first."""
        bound = self.beliefs.bind(self.domain, slots)
        return tuple(self._newest[live.type] for live in self.beliefs.live if live.type in bound)

    def messages_of(self, step: StepRecord) -> tuple[Message, ...]:
        return tuple(m for m in self.messages if m.ref in step.sources or m is step.output)

    def page(self, query: MailboxQuery) -> MailboxPage:
        if query.newest_live and query.type:
            return MailboxPage(messages=self.fill([Slot("newest", (query.type,))]))
        wanted = [m for m in self.messages if query.type is None or query.type in self.domain.kinds(m.type)]
        end, size = query.offset, 0
        while end < len(wanted) and size < PAGE_BYTES:
            size += wanted[end].size + 64
            end += 1
        return MailboxPage(messages=tuple(wanted[query.offset : end]), more=end < len(wanted))

    def _post(self, message: Message) -> None:
        self.messages.append(message)
        self._newest[message.type] = message
        self.size += message.size

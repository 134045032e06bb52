"""Which runs a command that works on many is to take: those that are named, or those that a filter matches."""

import sys
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from urllib.parse import unquote

from goalward.client.connection import Connection
from goalward.client.conversation import Conversation
from goalward.client.listing import RunSummary, list_runs
from goalward.client.run import Run
from goalward.core.errors import GoalwardError
from goalward.protocol.conversation_records import conversation_key
from goalward.protocol.tenants import within
from goalward.store.run_entries import RunFilter


@dataclass(frozen=True)
class Choice:
    """The runs to work on: by their ids and a conversation, or else by a filter."""

    runs: tuple[str, ...] = ()
    conversation: str | None = None
    """A conversation whose turns are all chosen, as "AGENT/ID"."""
    filter: RunFilter = field(default_factory=RunFilter)

    @classmethod
    def of(cls, runs: Iterable[Run | str], conversation: Conversation | str | None, filter: RunFilter) -> "Choice":
        """Return a user's choice. Names beside a filter are refused: that could mean "and" as well as "or"."""
        ids = [run.id if isinstance(run, Run) else run for run in runs]
        if wrong := [id for id in ids if not (isinstance(id, str) and id)]:
            raise GoalwardError(f"Give each run, or its id, as an argument of its own, unlike {wrong[0]!r:.80}.")
        if isinstance(conversation, Conversation):
            conversation = f"{conversation.workflow_id.partition('/')[0]}/{conversation.id}"
        if conversation is not None and not all(str(conversation).partition("/")):
            raise GoalwardError(
                f'A conversation is named as AGENT/ID, such as helper/customer-77, not "{conversation}".'
            )
        if filter.tenants and (ids or conversation):  # The tenant then only says whose names they are.
            (tenant,), filter = filter.tenants, replace(filter, tenants=None)
            ids, conversation = [within(tenant, id) for id in ids], conversation and within(tenant, conversation)
        choice = cls(tuple(dict.fromkeys(ids)), conversation, filter)
        if choice.has_names and choice.has_filter:
            raise GoalwardError("Choose runs by name, or by agent, state, tag and time, but not in both ways at once.")
        return choice

    @property
    def has_names(self) -> bool:
        return bool(self.runs or self.conversation)

    @property
    def has_filter(self) -> bool:
        return self.filter != RunFilter()

    @property
    def whole_tenant(self) -> str | None:
        """The tenant, if nothing else narrows the choice."""
        tenants = self.filter.tenants
        return tenants[0] if tenants and self.filter == RunFilter(tenants=tenants) else None

    async def conversation_key(self, connection: Connection) -> str | None:
        """Return the id of the conversation's workflow. The user may have copied its encoded form from a run's id."""
        if self.conversation is None:
            return None
        agent, _, id = self.conversation.partition("/")
        as_given, decoded = conversation_key(agent, id), conversation_key(agent, unquote(id))
        is_encoded = not await connection.turns(as_given).rows() and await connection.turns(decoded).rows()
        return decoded if is_encoded else as_given

    async def matches(self, connection: Connection) -> list[RunSummary]:
        """Return all the runs that the filter matches, oldest first. Unlike a listing, this needs the store."""
        await connection.archive.has("")
        return (await list_runs(connection, self.filter, sys.maxsize))[::-1]

"""Writes what models have said so far to the store, where readers in any process find it."""

import asyncio
import contextlib
import logging
from collections.abc import Iterator
from dataclasses import dataclass

from goalward.activities.attempts import Attempt
from goalward.core.text.model_output import without_thinking
from goalward.core.text.unicode import clean
from goalward.store.live_text import place_of_piece
from goalward.store.scratch import Scratch

logger = logging.getLogger("goalward")

_TICK_SECONDS = 0.04
_SECONDS_AFTER_ERROR = 1


@dataclass
class _Shown:
    """What the store has of one call's text. Text that does not extend it begins a new draft."""

    text: str = ""
    draft: int = 0
    is_new: bool = True
    """Whether the draft has no piece yet, and so an earlier one's text may still be shown."""
    has_ended: bool = False
    has_failed: bool = False


class LiveText:
    """Writes the new text of all the worker's model calls in one transaction for each tick.

    A reply that ends within a tick costs no write.
    """

    def __init__(self, scratch: Scratch) -> None:
        self._scratch = scratch
        self._calls: dict[Attempt, _Shown] = {}
        self._writing: asyncio.Task[None] | None = None

    @contextlib.contextmanager
    def showing(self, attempt: Attempt) -> Iterator[None]:
        """Show the attempt's text while the block runs. If that fails, the text is wiped, but not if it is stopped."""
        shown = self._calls[attempt] = _Shown(is_new=attempt.is_repeat)
        if self._writing is None or self._writing.done():
            self._writing = asyncio.create_task(self._write_while_there_are_calls())
        try:
            yield
        except Exception:
            shown.has_failed = True
            raise
        finally:
            shown.has_ended = True

    def close(self) -> None:
        if self._writing:
            self._writing.cancel()

    async def _write_while_there_are_calls(self) -> None:
        has_warned = False
        while self._calls:
            await asyncio.sleep(_TICK_SECONDS)
            ended = [attempt for attempt, shown in self._calls.items() if shown.has_ended]
            try:
                await self._write()
            except Exception as error:  # The store's, or the user's codec's.
                if not has_warned:
                    logger.warning("Live text is not shown until this passes: %s", error)
                has_warned = True
                for shown in self._calls.values():  # The write may have happened, and a piece must not change.
                    shown.text, shown.draft, shown.is_new = "", shown.draft + 1, True
                await asyncio.sleep(_SECONDS_AFTER_ERROR)
            for attempt in ended:
                del self._calls[attempt]

    async def _write(self) -> None:
        pieces, written = {}, []
        for attempt, shown in self._calls.items():
            if shown.has_ended and not shown.has_failed:
                continue  # The whole reply is on its way to history, which readers follow too.
            text = "" if shown.has_failed else _visible(attempt.text)
            if not text.startswith(shown.text):
                shown.text, shown.draft, shown.is_new = "", shown.draft + 1, True
            if text != shown.text or shown.is_new:
                where = (attempt.execution, attempt.info.activity_id, attempt.number, shown.draft, len(shown.text))
                pieces[place_of_piece(*where)] = text[len(shown.text) :]
                written.append((shown, text))
        if pieces:
            await self._scratch.write(pieces)
        for shown, text in written:  # After an empty piece, the next would have the same name, so it gets a new draft.
            shown.text, shown.is_new, shown.draft = text, False, shown.draft + (not text)


def _visible(text: str) -> str:
    """Return the text without its thinking, and nothing while it may still turn out to start with that."""
    return "" if "<think>".startswith(text.lstrip()) else without_thinking(clean(text))

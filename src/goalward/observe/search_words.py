"""The words by which a search finds a run."""

import itertools
import re
import unicodedata
from collections.abc import Iterator
from typing import Any

from goalward.core.text.attachments import is_attachment, label
from goalward.protocol.status import Status

MOST_CHARACTERS = 16_000
"""Of a run's different words. A search reads those of every run, so an input of many pages counts only in part."""


def words_of(run: str, status: Status | None, input: Any) -> str:
    """Return each word of a run's id, tags, reason and input once. Texts count as typed, not as JSON writes them."""
    about = [*map("=".join, (status.tags or {}).items()), status.reason or "", status.headline] if status else []
    found, size = dict[str, None](), 0
    texts = itertools.chain([run], about, _texts_in(input))
    for word in (match[0] for text in texts for match in re.finditer(r"\S+", text)):
        size += 0 if word in found else len(word) + 1
        found[word] = None
        if size > MOST_CHARACTERS:
            break
    return _plain(" ".join(found))[:MOST_CHARACTERS]


def has_all(words: str, search: str | None) -> bool:
    """Return whether each word of a search is in one of the words. Quotation marks around one are left out."""
    return all(word.strip('"“”') in words for word in _plain(search or "").split())


def _plain(text: str) -> str:
    return unicodedata.normalize("NFC", text).casefold()


def _texts_in(value: Any) -> Iterator[str]:
    if is_attachment(value):
        yield label(value)
    elif isinstance(value, dict | list):
        for inner in itertools.chain(*value.items()) if isinstance(value, dict) else value:
            yield from _texts_in(inner)
    elif value is not None:
        yield str(value)

"""The receivers in `GOALWARD_NOTIFY`, which Apprise reaches."""

import re
from typing import Any

from pydantic import SecretStr

from goalward.core.errors import GoalwardError
from goalward.core.secrets import keep_secret

_MOST_URLS = 20
_INSIDE_MARKUP = re.compile(r"(?<=(?<!\w)@)|(?<=@)(?=everyone|here)|(?<=\])(?=\()", re.IGNORECASE)
"""Apprise lets mentions through, and Discord draws `[words](address)` as a link. A space of no width breaks both."""


class NoticeUrls:
    """Errors name a URL by its position and its service, since the URL itself is a secret."""

    def __init__(self, setting: SecretStr | None = None) -> None:
        """Raise GoalwardError if Apprise is missing, or does not understand a URL."""
        urls = re.split(r"[\s,]+(?=[\w+-]+://)", setting.get_secret_value()) if setting else []
        if len(urls) > _MOST_URLS:
            raise GoalwardError(f"GOALWARD_NOTIFY has {len(urls)} URLs, and may have {_MOST_URLS}.")
        self._urls, self.count = urls, len(urls)
        for position, url in enumerate(urls):
            keep_secret(url)
            self._open(position)

    def send(self, position: int, title: str, text: str, link: str) -> None:
        """Send plain text to one receiver, or raise GoalwardError. It blocks."""
        receiver = self._open(position)
        title, text = (_INSIDE_MARKUP.sub("\u200b", words) for words in (title, text))
        # The link comes first, since many services cut a long message short.
        if not receiver.notify(f"{link}\n\n{text}", title, body_format="text"):
            raise GoalwardError(f"URL {position + 1} of GOALWARD_NOTIFY ({receiver[0].service_name}) did not take it")

    def _open(self, position: int) -> Any:
        try:
            import apprise
        except ImportError:
            raise GoalwardError('GOALWARD_NOTIFY needs `pip install "path/to/goalward[notify]"`.') from None
        receiver = apprise.Apprise()
        if not receiver.add([self._urls[position]]):
            raise GoalwardError(f"URL {position + 1} of GOALWARD_NOTIFY is not one that Apprise understands.")
        return receiver

"""Keeps the secrets that this process knows out of error messages, which reach history and logs."""

import re

_known: set[str] = set()
_PASSWORD_IN_URL = re.compile(r"(?<=://)[^/\s@]*:[^/\s]*@")
_SHORTEST = 6
"""Shorter values are placeholders for local servers, and hiding them would garble ordinary words."""


def keep_secret(value: str | None) -> None:
    if value and len(value) >= _SHORTEST:
        _known.add(value)


def scrub(text: str) -> str:
    for secret in sorted(_known, key=len, reverse=True):
        text = text.replace(secret, "[hidden]")
    return _PASSWORD_IN_URL.sub("[hidden]@", text)

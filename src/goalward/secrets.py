"""Keeps the secrets that this process knows out of error messages, which reach history and logs."""

import re

_known: set[str] = set()
_PASSWORD_IN_URL = re.compile(r"(?<=://)[^/\s@]*:[^/\s]*@")
# Local servers take any key, and hiding the usual stand-ins would garble ordinary words.
_SHORTEST = 6
_PLACEHOLDERS = {"ollama", "lm-studio", "not-needed", "postgres", "goalward"}


def keep_secret(value: str | None) -> None:
    if value and len(value) >= _SHORTEST and value.lower() not in _PLACEHOLDERS:
        _known.add(value)


def scrub(text: str) -> str:
    for secret in sorted(_known, key=len, reverse=True):
        text = text.replace(secret, "[hidden]")
    return _PASSWORD_IN_URL.sub("[hidden]@", text)

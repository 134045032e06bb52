"""Keeps the secrets that this process knows out of error messages, which reach history and logs."""

import re

_known: set[str] = set()
_PASSWORD_IN_URL = re.compile(r"(?<=://)[^/\s@]*:[^/\s]*@")
# Local servers accept any key, so people give short or well-known ones. Hiding those would garble ordinary words.
_SHORTEST = 6
_PLACEHOLDERS = {"ollama", "lm-studio", "not-needed", "postgres", "goalward"}


def keep_secret(value: str | None) -> None:
    """Register a value for `scrub` to hide, unless it is very short or a well-known placeholder."""
    if value and len(value) >= _SHORTEST and value.lower() not in _PLACEHOLDERS:
        _known.add(value)


def scrub(text: str) -> str:
    """Return the text with each registered secret, and any user and password in a URL, replaced by "[hidden]"."""
    for secret in sorted(_known, key=len, reverse=True):
        text = text.replace(secret, "[hidden]")
    return _PASSWORD_IN_URL.sub("[hidden]@", text)

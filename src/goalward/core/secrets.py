"""Keeps the secrets that this process knows out of error messages, which reach models, history and logs."""

import base64
import json
import logging
import os
import re
from collections.abc import Mapping
from urllib.parse import quote, quote_plus

_known: set[str] = set()
_SECRET_NAME = re.compile(
    r"(KEY|TOKEN|SECRET|PASSW(OR)?D|PASSPHRASE|CREDENTIALS?|(^|_)(PASS|PAT|AUTH|DSN|WEBHOOK)|_PWD)(_|\d*$)",
    re.IGNORECASE,
)
_ABOUT_A_SECRET = re.compile(r"_(FILE|PATH|DIR|SOCK|NAME|TYPE|MODE|METHOD|PREFIX|HEADER|USER(NAME)?)$", re.IGNORECASE)
_PASSWORD_IN_URL = re.compile(r"(?<=://)[^/\s@]*:[^/\s]*@")
_IN_QUERY = re.compile(r"""([?&](?:[\w-]{0,30}(?:key|token|secret|password|signature)|sig)=)[^&\s"'<>)]{6,}""", re.I)
_IN_HEADER = re.compile(r"\b(Bearer )(?=[\w.~+/-]*\d)[\w.~+/-]{16,}=*")
# Local servers accept any key, so people give short or well-known ones. Hiding those would garble ordinary words.
_SHORTEST = 6
_PLACEHOLDERS = {"ollama", "lm-studio", "not-needed", "postgres", "goalward", "enabled", "disabled", "default"}


def keep_secret(value: str | None) -> None:
    """Register a value for `scrub` to hide, unless it is very short or a well-known placeholder.

    It is also hidden as it would stand in a URL, in JSON or a `repr`, and in a header for basic authentication.
    """
    if value and value not in _known and len(value) >= _SHORTEST and value.lower() not in _PLACEHOLDERS:
        data = value.encode(errors="replace")
        in_base64 = (base64.b64encode(data + end).decode() for end in (b"", b":"))
        escaped = (json.dumps(value)[1:-1], repr(value)[1:-1])
        _known.update((value, quote(data), quote(data, safe=""), quote_plus(data), *escaped, *in_base64))


def keep_secrets_among(variables: Mapping[str, str]) -> None:
    """Register the value of each variable whose name says that it is a secret, such as SHOP_API_KEY."""
    for name, value in variables.items():
        if _SECRET_NAME.search(name) and not _ABOUT_A_SECRET.search(name):
            keep_secret(value.strip())


def scrub(text: str) -> str:
    """Return the text with "[hidden]" for each secret: a registered one, one of the environment's, or one in a URL."""
    keep_secrets_among(os.environ.copy())  # Users' code may have set one since the settings were read.
    for secret in sorted(_known.copy(), key=len, reverse=True):
        text = text.replace(secret, "[hidden]")
    text = _PASSWORD_IN_URL.sub("[hidden]@", text)
    return _IN_HEADER.sub(r"\1[hidden]", _IN_QUERY.sub(r"\1[hidden]", text))


def _scrub_record(record: logging.LogRecord) -> bool:
    """Hide the secrets in a line of the log and in its traceback, whichever handler is to write it."""
    if (hidden := scrub(message := record.getMessage())) != message:
        record.msg, record.args = hidden, None
    if record.exc_info:
        traceback = logging.Formatter().formatException(record.exc_info)
        if (hidden := scrub(traceback)) != traceback:
            record.exc_info, record.exc_text = None, hidden
    return True


logging.getLogger("goalward").addFilter(_scrub_record)

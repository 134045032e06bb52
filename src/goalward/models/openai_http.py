"""Posts requests to an endpoint that speaks one of OpenAI's APIs.

OpenAI's SDK supplies the headers, once. It does not send the requests: its retries and its parsing would go unused, and
it works out the same headers and address for each one, which was a fifteenth of a short run's CPU.
"""

import functools
import os
import re
import ssl
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl

from goalward.core.errors import ModelError
from goalward.core.secrets import keep_secret, scrub

if TYPE_CHECKING:
    import httpx2

_SECRET_PARAMETER = re.compile(r"key|token|secret|sig|code", re.IGNORECASE)


class OpenAIHttp:
    """One endpoint's address and headers, on one event loop's connection pool."""

    def __init__(self, pool: "httpx2.AsyncClient", base_url: str, query: str, key: str, is_openais: bool) -> None:
        """Raises ModelError if the key or the address is unusable. Only `is_openais` gets the `OPENAI_*` headers."""
        import httpx2

        if not (key.isascii() and key.isprintable()):
            raise ModelError("the API key holds a character that no key has; paste it again")
        if not _is_address(base_url):
            raise ModelError(f"the base URL must look like https://host/v1, unlike {scrub(base_url)}")
        self.key = key
        parameters = dict(parse_qsl(query))
        for name, value in parameters.items():
            if _SECRET_PARAMETER.search(name):
                keep_secret(value)
        self._pool, self._headers = pool, _headers_of_sdk(pool, base_url, key, is_openais)
        self._url_of = functools.cache(lambda path: httpx2.URL(base_url + path, params=parameters))

    async def post(self, path: str, content: bytes) -> "httpx2.Response":
        """Send JSON, with no time-out, and return the response once its headers have come. The caller must close it."""
        import httpx2

        url, cookies = self._url_of(path), self._pool.cookies
        request = httpx2.Request("POST", url, headers=self._headers, cookies=cookies, content=content)
        request.extensions["timeout"] = {}  # Or the pool's would apply.
        return await self._pool.send(request, stream=True)


def connection_failures() -> tuple[type[Exception], ...]:
    """Return the kinds of error that a broken connection raises. httpx leaves some of those of TLS unwrapped."""
    import anyio
    import httpx2

    return httpx2.HTTPError, ssl.SSLError, anyio.EndOfStream


def _headers_of_sdk(pool: "httpx2.AsyncClient", base_url: str, key: str, is_openais: bool) -> "httpx2.Headers":
    import openai

    overrides = None if is_openais else _only_own_headers(key)
    sdk = openai.AsyncOpenAI(api_key=key, base_url=base_url, default_headers=overrides, http_client=pool)
    headers = pool.headers.copy()
    headers["Authorization"] = f"Bearer {key}"
    for name, value in sdk.default_headers.items():
        if isinstance(value, str):
            headers[name] = value
        else:
            headers.pop(name, None)
    return headers


def _is_address(text: str) -> bool:
    import httpx2

    try:
        url = httpx2.URL(text)
    except httpx2.InvalidURL:
        return False
    return url.scheme in ("http", "https") and bool(url.host) and (url.port or 0) < 2**16


def _only_own_headers(key: str) -> dict[str, Any]:
    """Return header overrides that send `key`, and drop the headers that come from OPENAI_* variables.

    The OpenAI client adds those by itself, but they are not meant for any other endpoint.
    """
    import openai

    custom = [line.partition(":")[0].strip() for line in os.environ.get("OPENAI_CUSTOM_HEADERS", "").split("\n")]
    names = [name for name in custom if name and name.lower() not in ("authorization", "content-type")]
    omitted = dict.fromkeys(("OpenAI-Organization", "OpenAI-Project", *names), openai.omit)
    return {**omitted, "Authorization": f"Bearer {key}"}

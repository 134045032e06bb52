"""The HTTP side of an MCP connection: its headers, and what became of each request."""

import asyncio
import contextvars
import inspect
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from goalward.core.secrets import keep_secret

if TYPE_CHECKING:
    import httpx2

Headers = Mapping[str, str] | Callable[[], Mapping[str, str] | Awaitable[Mapping[str, str]]]
_TURNED_AWAY = (401, 403, 407, 429)
_NO_SUCH_SESSION = (400, 404)
"""The protocol asks for 404. Its own example server, and the many that copy it, answer 400."""


@dataclass
class Delivery:
    """What is known of whether a server has got one call."""

    is_sent: bool = False
    """Whether it has left, and was not turned away."""
    is_accepted: bool = False
    has_lost_session: bool = False

    def may_have_arrived(self, error: BaseException) -> bool:
        """Return whether the server may have acted on the call, which ended in this error."""
        import httpx2

        never_connected = httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.PoolTimeout | httpx2.ProxyError
        return self.is_accepted or (self.is_sent and not isinstance(error.__cause__, never_connected))


delivery: contextvars.ContextVar[Delivery | None] = contextvars.ContextVar("delivery", default=None)
"""The MCP client posts each request in its caller's context, so this tells apart the calls that share a session."""


class McpHttp:
    """Makes the HTTP clients for one server."""

    def __init__(self, url: str, headers: Headers, auth: Any, timeout: float) -> None:
        self.url = url
        self.status: int | None = None
        """That of the latest request, if it failed. The MCP client's errors omit it, so a 401 would go unexplained."""
        self._headers, self._auth, self._timeout = headers, auth, timeout
        if not callable(headers):
            _keep_secret(headers)

    def client(self) -> "httpx2.AsyncClient":
        import httpx2

        hooks: dict[str, list[Any]] = {"request": [self._before], "response": [self._after]}
        fixed = None if callable(self._headers) else self._headers
        return httpx2.AsyncClient(headers=fixed, auth=self._auth, timeout=self._timeout, event_hooks=hooks)

    async def _before(self, request: "httpx2.Request") -> None:
        import httpx2

        own = httpx2.URL(self.url)
        # An OAuth flow sends its requests to other hosts through this client too.
        if callable(self._headers) and (request.url.scheme, request.url.netloc) == (own.scheme, own.netloc):
            try:
                made = await asyncio.to_thread(self._headers)
                headers = await made if inspect.isawaitable(made) else made
                _keep_secret(headers)
                request.headers.update(headers)
            except Exception as error:  # As this kind, it fails one request and not the whole session.
                raise httpx2.RequestError(f"its headers= function failed: {error!r}", request=request) from None
        if _is_call(request) and (current := delivery.get()):
            current.is_sent = True

    async def _after(self, response: "httpx2.Response") -> None:
        request, status = response.request, response.status_code
        if request.method != "POST":
            return
        self.status = status if response.is_error else None
        if current := delivery.get():
            current.has_lost_session = status in _NO_SUCH_SESSION and "mcp-session-id" in request.headers
            if _is_call(request):
                current.is_sent = not (current.has_lost_session or status in _TURNED_AWAY or response.is_redirect)
                current.is_accepted |= current.is_sent


def _is_call(request: "httpx2.Request") -> bool:
    return request.method == "POST" and b'"tools/call"' in request.content


def _keep_secret(headers: Mapping[str, str]) -> None:
    for value in headers.values():
        keep_secret(value.removeprefix("Bearer "))

"""The checks that every request must pass. They keep out other sites, and where there is a token, all who lack it."""

import hmac
import re
from collections.abc import Mapping
from typing import Any, TypeVar

from fastapi import HTTPException, Request
from fastapi.responses import JSONResponse, RedirectResponse, Response
from pydantic import BaseModel, TypeAdapter
from starlette.datastructures import MutableHeaders
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from goalward.authoring.serialization.validation import Invalid, parse_json, validate
from goalward.core.limits import MAX_MESSAGE_BYTES, MIB
from goalward.core.secrets import scrub
from goalward.core.text.attachments import MARK
from goalward.core.text.unicode import clean
from goalward.protocol.record import digest

B = TypeVar("B", bound=BaseModel)

MAX_BODY_BYTES = MIB
# Any port, since a container's may be published under another number.
_LOCAL_HOST = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:[0-9]{1,5})?", re.IGNORECASE)
LOOPBACK = ("127.0.0.1", "localhost", "::1")
_FOR_HEALTH_CHECKS = "/icon.svg"
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def refusal(status: int, message: str, headers: Mapping[str, str] | None = None) -> JSONResponse:
    """Return an error response of the form `{"error": message}`, with secrets hidden."""
    return JSONResponse({"error": scrub(clean(message))}, status, headers)


class Guard:
    """ASGI middleware that refuses a request that must not pass, and adds security headers to every response."""

    def __init__(self, app: ASGIApp, token: str | None, has_login: bool = False) -> None:
        """With `has_login`, the routes themselves ask who it is."""
        self._app, self._token, self._has_login = app, token, has_login

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        instead = _instead_of(Request(scope), self._token, self._has_login) if scope["type"] == "http" else None
        await (instead or self._app)(scope, receive, send_with_headers)


def _instead_of(request: Request, token: str | None, has_login: bool) -> Response | None:
    """Return the response for a request that must not reach the routes, or None if it may."""
    host, is_open = request.headers.get("host", "").lower(), not (token or has_login)
    # This stops DNS rebinding, where an attacker's domain resolves to this machine. So does a token's cookie.
    if is_open and not _LOCAL_HOST.fullmatch(host):
        return refusal(403, "The cockpit answers only to the Host localhost, 127.0.0.1 or [::1].")
    # Browsers send an Origin with every write. Programs such as curl send none.
    own = (f"http://{host}", *([] if is_open else [f"https://{host}"]))
    if request.method not in ("GET", "HEAD") and request.headers.get("origin", own[0]).lower() not in own:
        return refusal(403, "The request's Origin is another site. Only the cockpit's own page may change anything.")
    if has_login or token is None or request.scope["path"] == _FOR_HEALTH_CHECKS:
        return None
    return _unless_it_has_token(request, token)


def has_token(request: Request, token: str) -> bool:
    return _is_token(request.headers.get("authorization", "").removeprefix("Bearer "), token)


def _is_token(given: str, token: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), token.encode(errors="replace"))


def _unless_it_has_token(request: Request, token: str) -> Response | None:
    """Return a refusal, or for a link with the token what moves that out of the address and into a cookie."""
    cookie = f"goalward-{digest(token)[:8]}"  # A browser shares its cookies among a host's ports.
    if request.scope["path"] == "/" and _is_token(request.query_params.get("token", ""), token):
        response = RedirectResponse("./", 303)
        response.set_cookie(cookie, token, httponly=True, samesite="lax")
        return response
    if _is_token(request.cookies.get(cookie, ""), token) or has_token(request, token):
        return None
    denied = refusal(401, "Open the link with ?token= that the cockpit printed, or send `Authorization: Bearer TOKEN`.")
    denied.headers["WWW-Authenticate"] = "Bearer"
    return denied


async def read_body(request: Request, kind: type[B]) -> B:
    """Read a request's JSON body as the model `kind`.

    Raises HTTPException for a wrong content type or an oversized or malformed body, and Invalid if the JSON does not
    fit the model.
    """
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise HTTPException(415, "Send the body as JSON, with Content-Type: application/json.")
    data = bytearray()
    try:
        async for chunk in request.stream():
            data += chunk
            # A body with an attachment in its first MiB may be as large as any message.
            if len(data) > MAX_BODY_BYTES and data.find(MARK.encode(), 0, MAX_BODY_BYTES) < 0:
                raise HTTPException(413, "The body is over the cockpit's limit of 1 MiB. `goalward run` takes more.")
            if len(data) > MAX_MESSAGE_BYTES:
                raise HTTPException(413, "With its files in base64, the body is over the limit of 32 MiB.")
        value = parse_json(data.decode(), "The body")
        _check_values(value)
    except ClientDisconnect:
        raise HTTPException(400, "The body ended early.") from None
    except UnicodeError:
        raise HTTPException(400, "The body is not valid UTF-8 text, or holds a lone surrogate.") from None
    except Invalid as error:
        raise HTTPException(400, f"{error}.") from None
    body: B = validate(TypeAdapter(kind), value, "The body")
    return body


def _check_values(value: Any) -> None:
    """Reject the values that Python's JSON parser accepts but a Temporal payload cannot hold.

    Raises UnicodeError for a lone surrogate, and Invalid for a number that overflowed to infinity.
    """
    if isinstance(value, str):
        value.encode()
    elif isinstance(value, float) and abs(value) == float("inf"):
        raise Invalid("The body holds a number that is too large")
    elif isinstance(value, dict | list):
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            _check_values(item)

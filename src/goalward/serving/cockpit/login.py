"""The cockpit's own login, by OpenID Connect. What the provider has vouched for is kept in a signed cookie."""

import hmac
import logging
import time
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

import httpx2
from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import PlainTextResponse, RedirectResponse

from goalward.core.errors import GoalwardError
from goalward.core.secrets import scrub
from goalward.core.settings import Settings
from goalward.core.text.display import one_line
from goalward.protocol.record import digest
from goalward.serving.cockpit.guards import LOOPBACK, has_token
from goalward.serving.cockpit.permissions import ALL_TENANTS, ROLES, CockpitAccess, full_access

try:
    from authlib.common.errors import AuthlibBaseError
    from authlib.integrations.starlette_client import OAuth
    from starlette.middleware.sessions import SessionMiddleware
except ImportError:
    raise GoalwardError("The login needs an extra; from Goalward's folder: pip install '.[login]'") from None

logger = logging.getLogger("goalward")
_SECONDS_TO_LOG_IN = 600
_MOST_TENANT_BYTES = 2500
"""A browser drops a cookie of over 4,096 bytes in silence."""


class Login:
    """The routes that log a person in and out, and the `access` dependency that reads their session."""

    def __init__(self, settings: Settings, token: str | None) -> None:
        """Raise GoalwardError if a setting is lacking. Programs may send the `token` in place of a session."""
        if not (settings.oidc_issuer and settings.oidc_client_id and settings.oidc_client_secret):
            raise GoalwardError("The login needs GOALWARD_OIDC_ISSUER, _CLIENT_ID and _CLIENT_SECRET, all three.")
        for name, url in (("OIDC_ISSUER", settings.oidc_issuer), ("COCKPIT_URL", settings.cockpit_url)):
            if urlsplit(url).scheme != "https" and urlsplit(url).hostname not in LOOPBACK:
                raise GoalwardError(f"With a login, GOALWARD_{name} must begin with https://, unless it is local.")
        self._settings, self._token, self._home = settings, token, settings.cockpit_url.rstrip("/")
        secret = settings.oidc_client_secret.get_secret_value()
        self._key = hmac.new(secret.encode(), f"session {self._home}".encode(), "sha256").hexdigest()
        self._provider = OAuth().register(
            "provider",
            client_id=settings.oidc_client_id,
            client_secret=secret,
            server_metadata_url=f"{settings.oidc_issuer.rstrip('/')}/.well-known/openid-configuration",
            client_kwargs={"scope": f"openid {settings.oidc_scopes}", "code_challenge_method": "S256"},
        )

    def add_to(self, app: FastAPI) -> None:
        app.add_middleware(
            SessionMiddleware,
            secret_key=self._key,
            session_cookie=f"goalward-session-{digest(self._home)[:8]}",  # A host's ports share their cookies.
            max_age=max(round(self._settings.session_seconds), _SECONDS_TO_LOG_IN),
            https_only=self._home.startswith("https:"),
        )
        app.add_route("/login", self._begin)
        app.add_route("/login/done", self._finish)
        app.add_route("/logout", self._end, ["POST"])

    async def access(self, request: Request) -> CockpitAccess:
        if self._token and has_token(request, self._token):
            return full_access()
        person = request.session.get("person")
        if not person or person["until"] < time.time():
            raise HTTPException(401, "You are not logged in, or your session has ended.", {"Goalward-Login": "login"})
        return CockpitAccess(person["name"], role=person["role"], tenants=person["tenants"])

    async def _begin(self, request: Request) -> Response:
        place = request.query_params.get("at", "")
        request.session.clear()
        request.session["at"] = place if len(place) < 1500 else ""
        try:
            response: Response = await self._provider.authorize_redirect(request, f"{self._home}/login/done")
        except (httpx2.HTTPError, AuthlibBaseError, RuntimeError, ValueError) as error:
            return _failure(502, "the provider does not answer as one of OpenID Connect", error)
        return response

    async def _finish(self, request: Request) -> Response:
        try:
            claims = (await self._provider.authorize_access_token(request)).get("userinfo") or {}
            access = access_from(claims, self._settings.oidc_role_claim, self._settings.oidc_tenants_claim)
        except GoalwardError as error:
            return PlainTextResponse(f"You are not let in: {error}", 403)
        except (httpx2.HTTPError, AuthlibBaseError, ValueError) as error:
            return _failure(401, "the provider's answer was refused", error)
        place, until = request.session.get("at", ""), time.time() + self._settings.session_seconds
        request.session.clear()
        request.session["person"] = {**vars(access), "until": until}
        return RedirectResponse(f"{self._home}/#{place}", 303)

    async def _end(self, request: Request) -> Response:
        request.session.clear()
        return Response(status_code=204)


def access_from(claims: Mapping[str, Any], role_claim: str, tenants_claim: str) -> CockpitAccess:
    """Return what an ID token's claims allow, or raise GoalwardError. A missing claim allows nothing."""
    roles, tenants = _values(claims, role_claim), _values(claims, tenants_claim)
    role = next((role for role in reversed(ROLES) if role in roles), None)
    if role is None:
        raise GoalwardError(f'the claim "{role_claim}" of your account has none of view, approve and operate.')
    if not tenants:
        raise GoalwardError(f'the claim "{tenants_claim}" of your account names no tenant, nor "*" for all.')
    if len(str(tenants)) > _MOST_TENANT_BYTES:
        raise GoalwardError(f'the claim "{tenants_claim}" of your account names more tenants than a cookie holds.')
    # People can often choose their `name`, and an address that nobody has confirmed.
    name = claims.get("email") if claims.get("email_verified") is True else None
    return CockpitAccess(
        one_line(str(name or claims["sub"]), 255), role=role, tenants="*" if ALL_TENANTS in tenants else tenants
    )


def _values(claims: Mapping[str, Any], name: str) -> list[Any]:
    value = claims.get(name)
    return value if isinstance(value, list) else [value] if value else []


def _failure(status: int, problem: str, error: Exception) -> Response:
    logger.warning("A login failed, since %s: %s", problem, one_line(scrub(repr(error)), 300))
    return PlainTextResponse(f"The login failed, since {problem}. Open the cockpit again. Its log says more.", status)

"""A strict OpenID Connect provider for loopback: the code flow with PKCE, and signed ID tokens.

The package oidc-provider-mock 0.3.4 would do, but cannot issue a token with Authlib 1.10.
"""

import base64
import hashlib
import secrets
import time
from urllib.parse import parse_qsl, urlencode

from fastapi import FastAPI, HTTPException, Request
from fastapi.responses import HTMLResponse, RedirectResponse
from joserfc import jwt
from joserfc.jwk import RSAKey

CLIENT, SECRET = "cockpit", "a-secret-of-the-client"


def provider(users):
    """`users` has each one's claims, which replace the token's own. With "forged", another key signs it."""
    app, codes = FastAPI(), {}
    key, other = (RSAKey.generate_key(2048, {"kid": "1"}) for _ in range(2))

    @app.get("/.well-known/openid-configuration")
    def describe(request: Request):
        issuer, paths = str(request.base_url).rstrip("/"), {"authorization": "authorize", "token": "token"}
        endpoints = {f"{name}_endpoint": f"{issuer}/{path}" for name, path in paths.items()}
        algorithms = {"id_token_signing_alg_values_supported": ["RS256"]}
        return {"issuer": issuer, "jwks_uri": f"{issuer}/keys", **endpoints, **algorithms}

    @app.get("/keys")
    def keys():
        return {"keys": [key.as_dict(private=False)]}

    @app.get("/authorize")
    def ask():
        return HTMLResponse('<form method="post"><input name="sub"><button>Authorize</button></form>')

    @app.post("/authorize")
    async def authorize(request: Request):
        asked, code = request.query_params, secrets.token_hex(8)
        codes[code] = {**asked, **dict(parse_qsl((await request.body()).decode()))}
        return RedirectResponse(f"{asked['redirect_uri']}?{urlencode({'code': code, 'state': asked['state']})}", 303)

    @app.post("/token")
    async def token(request: Request):
        form = dict(parse_qsl((await request.body()).decode()))
        asked, verifier = codes.pop(form["code"]), hashlib.sha256(form["code_verifier"].encode()).digest()
        expected = (
            f"Basic {base64.b64encode(f'{CLIENT}:{SECRET}'.encode()).decode()}",
            base64.urlsafe_b64encode(verifier).decode().rstrip("="),
            form["redirect_uri"],
        )
        if (request.headers["authorization"], asked["code_challenge"], asked["redirect_uri"]) != expected:
            raise HTTPException(400)
        now, user = int(time.time()), users[asked["sub"]]
        claims = {"iss": describe(request)["issuer"], "aud": CLIENT, "iat": now, "exp": now + 60}
        claims |= {"sub": asked["sub"], "nonce": asked["nonce"], **user}
        signed = jwt.encode({"alg": "RS256", "kid": "1"}, claims, other if "forged" in user else key)
        return {"access_token": "unused", "token_type": "Bearer", "id_token": signed}

    return app

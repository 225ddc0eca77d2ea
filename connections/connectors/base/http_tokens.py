"""Gets OAuth2 access tokens, and renews them in time."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from urllib.parse import urlencode

import msgspec

from connections.connectors.base.errors import StepError
from connections.connectors.base.http_messages import Request, Response
from connections.connectors.base.options import HttpConnection

_OAUTH_ADVICE = {
    "invalid_grant": "Check username and password, and that the account is fully set up.",
    "invalid_client": "Check client_id and client_secret.",
    "unauthorized_client": "Check client_id and client_secret, and that the client may use this grant.",
    "unsupported_grant_type": "The provider does not offer this grant.",
    "invalid_scope": "Check scope.",
}


class _Token(msgspec.Struct):
    access_token: str = ""
    expires_in: float | None = None
    error: str = ""


class Tokens:
    """Safe to share between threads. `send` gets a request and what to call the provider in an error."""

    def __init__(self, connection: HttpConnection, send: Callable[[Request, str], Response]) -> None:
        self._connection, self._send = connection, send
        self._lock = threading.Lock()
        self._renew_at = 0.0
        self.latest = ""

    def live(self, refused: str | None = None) -> str:
        with self._lock:
            if self.latest == refused or time.monotonic() >= self._renew_at:
                asked_at = time.monotonic()
                token = self._request()
                self.latest = token.access_token
                self._renew_at = asked_at + 0.8 * (token.expires_in or 300)
            return self.latest

    def _request(self) -> _Token:
        connection = self._connection
        provider = f'The login provider of "{connection.name}"'
        form = {
            "grant_type": "password" if connection.username else "client_credentials",
            "client_id": connection.client_id,
            "client_secret": connection.secret("client_secret"),
            "username": connection.username,
            "password": connection.secret("password") if connection.username else "",
            "scope": connection.scope,
        }
        body = urlencode({name: value for name, value in form.items() if value}).encode()
        headers = {"Content-Type": "application/x-www-form-urlencoded"}
        response = self._send(Request("POST", connection.token_url or "", body, headers), provider)
        token = _Token()
        with suppress(msgspec.DecodeError):
            token = msgspec.json.decode(response.body, type=_Token, strict=False)
        if response.status == 200 and token.access_token.isprintable() and token.access_token:
            return token
        advice = _OAUTH_ADVICE.get(token.error, "Check token_url and the credentials.")
        cause = token.error if token.error in _OAUTH_ADVICE else f"HTTP {response.status}"
        is_refusal = token.error or response.status in (400, 401, 403)
        # Its text is not kept: a provider may echo the form, secrets included.
        raise StepError(f"{provider} gave no token ({cause}). {advice}", stage="login" if is_refusal else "address")

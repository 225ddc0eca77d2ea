"""The one HTTP client: login, time limits, a rate limit and retries."""

import random
import ssl
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from http import HTTPStatus
from typing import ClassVar, TypeVar
from urllib.parse import parse_qsl, quote, quote_plus, urlencode

import msgspec
import urllib3
from urllib3 import exceptions as failures

from connections.connectors.base.control import Control
from connections.connectors.base.errors import Stage, StepError, TransientError
from connections.connectors.base.http_messages import Request, Response
from connections.connectors.base.http_pool import HandshakeError, guarded_pool
from connections.connectors.base.options import HttpConnection, Login
from connections.connectors.base.outbound import Forbidden

T = TypeVar("T")

MAX_RESPONSE_BYTES = 256 * 2**20
MAX_RETRY_AFTER_SECONDS = 300
FIRST_BACKOFF_SECONDS = 0.5

_CONNECT_SECONDS = 15
_TRANSIENT_STATUSES = {408, 429, 500, 502, 503, 504}
_STAGES: dict[int, Stage] = {401: "login", 403: "permission"}
# By OpenSSL's verification code.
_CERTIFICATE_FAULTS = {
    9: "is not valid yet",
    10: "has expired",
    62: "is for another host name",
    64: "is for another host name",
}
_OAUTH_ADVICE = {
    "invalid_grant": "Check username and password, and that the account is fully set up.",
    "invalid_client": "Check client_id and client_secret.",
    "unauthorized_client": "Check client_id and client_secret, and that the client may use this grant.",
    "unsupported_grant_type": "The provider does not offer this grant.",
    "invalid_scope": "Check scope.",
}


class HttpError(StepError):
    """An answer that asking again would not change."""

    def __init__(self, message: str, status: int, detail: str) -> None:
        super().__init__(message, detail=detail, stage=_STAGES.get(status))
        self.status = status


class _Busy(TransientError):
    wait_seconds: float = 0


class _Token(msgspec.Struct):
    access_token: str = ""
    expires_in: float | None = None
    error: str = ""


class HttpClient:
    """Safe to share between threads. Follows no redirect, so a login goes only where the connection says."""

    media_type = "application/json"
    headers: ClassVar[dict[str, str]] = {}
    advice: ClassVar[dict[int, str]] = {
        401: "It did not accept the login. Check the connection's credentials.",
        403: "The user lacks permission for this.",
        404: "Check the connection's url.",
        405: "Check the connection's url.",
    }
    advice_on_size = "Lower the connection's page_size."

    def __init__(
        self, connection: HttpConnection, control: Control, most_at_once: int = 1, per_second: float | None = None
    ) -> None:
        self._connection = connection
        self._control = control
        self._pool = guarded_pool(most_at_once, connection.ca_certificate)
        self._token_lock = threading.Lock()
        self._token = ""
        self._renew_at = 0.0
        self._turn_lock = threading.Lock()
        self._gap_seconds = 1 / per_second if per_second else 0.0
        self._next_turn = 0.0
        self.server = f'The server of "{connection.name}"'

    def close(self) -> None:
        self._pool.clear()

    def explanation_in(self, body: bytes) -> str:
        """The server's own words in an answer, for an error's `detail`."""
        return self.without_secrets(body[:20_000].decode(errors="replace"))[:10_000]

    def without_secrets(self, text: str) -> str:
        """Servers echo what they were sent, and those who may see data may not see secrets."""
        connection = self._connection
        basic = connection.login.headers.get("Authorization", "").partition(" ")[2]
        secrets = {self._token, basic, *(connection.secret(name).strip() for name in connection.secret_fields())}
        for secret in sorted(filter(None, secrets), key=len, reverse=True):
            in_json = msgspec.json.encode(secret).decode()[1:-1]
            for spelling in (secret, quote(secret, ""), quote_plus(secret), in_json, in_json.replace("/", "\\/")):
                text = text.replace(spelling, "[secret]")
        return text

    def post_json(self, path: str, payload: object, read: Callable[[bytes | None], T], accept: str = "") -> T:
        """For requests that are safe to repeat.

        `read` gets the body, or None for 204. It too may raise `TransientError` to have another try.
        """
        return self._ask(self.url_of(path), msgspec.json.encode(payload), accept, read)

    def get(self, path: str, read: Callable[[bytes | None], T], accept: str = "") -> T:
        """`read` is as for `post_json`."""
        return self._ask(self.url_of(path), None, accept, read)

    def follow(self, link: str, read: Callable[[bytes | None], T]) -> T:
        """Gets an absolute address that the server gave, if it has the connection's scheme, host and port."""
        return self._ask(link, None, "", read)

    def url_of(self, path: str) -> str:
        return self._connection.url.rstrip("/") + path

    def _ask(self, url: str, body: bytes | None, accept: str, read: Callable[[bytes | None], T]) -> T:
        def read_body(response: Response) -> T:
            if response.status not in (200, 204):
                raise self.error_for(response)
            return read(response.body if response.status == 200 else None)

        headers = {"Accept": accept or self.media_type, **self.headers}
        return self.exchange(Request("GET" if body is None else "POST", url, body, headers), read_body)

    def exchange(self, request: Request, read: Callable[[Response], T]) -> T:
        """`read` gets every answer but a passing fault. It too may raise `TransientError` to have another try."""
        if _origin(request.url) != _origin(self._connection.url):
            raise StepError(
                f"{self.server} gave a link to another scheme, host or port, which is not followed. "
                "Use the address that the server knows itself by as the connection's url, or correct it there.",
                detail=self.without_secrets(request.url)[:10_000],
                stage="address",
            )
        attempt = 0
        while True:
            try:
                response = self._send_logged_in(request)
                if response.status in _TRANSIENT_STATUSES:
                    raise self.error_for(response)
                return read(response)
            except TransientError as error:
                if request.tries_in_doubt and not request.is_repeatable:
                    raise
                asked_for = error.wait_seconds if isinstance(error, _Busy) else 0
                if asked_for > MAX_RETRY_AFTER_SECONDS:
                    ending = f" It asks for a pause of {asked_for:.0f} seconds."
                    raise TransientError(f"{error}{ending}", detail=error.detail, stage=error.stage) from None
                if attempt == self._connection.retries:
                    ending = f" Gave up after {attempt + 1} tries." if attempt else ""
                    raise TransientError(f"{error}{ending}", detail=error.detail, stage=error.stage) from None
                backoff = min(FIRST_BACKOFF_SECONDS * 2**attempt, 30) * random.uniform(0.7, 1)
                self._control.note(f"{error} Trying again in {max(asked_for, backoff):.1f} s.")
                self._control.sleep(max(asked_for, backoff))
                attempt += 1

    def deliver(self, body: bytes, headers: dict[str, str]) -> None:
        """Posts JSON to the connection's own address, once."""
        response = self._send_logged_in(Request("POST", self._connection.url, body, headers))
        if not response.is_success:
            raise self.error_for(response)

    def _send_logged_in(self, request: Request) -> Response:
        self._take_turn()
        if self._connection.login_method != "oauth2":
            return self._send(request, self._connection.login, self.server)
        token = self._live_token()
        response = self._send(request, Login.bearer(token), self.server)
        if response.status != 401:
            return response
        self._take_turn()
        return self._send(request, Login.bearer(self._live_token(refused=token)), self.server)

    def await_turn(self) -> None:
        """Returns once the rate limit allows a request."""
        self._control.sleep(self._next_turn - time.monotonic())

    def _take_turn(self) -> None:
        if self._gap_seconds:
            with self._turn_lock:
                self.await_turn()
                self._next_turn = time.monotonic() + self._gap_seconds

    def _live_token(self, refused: str | None = None) -> str:
        with self._token_lock:
            if self._token == refused or time.monotonic() >= self._renew_at:
                asked_at = time.monotonic()
                token = self._request_token()
                self._token = token.access_token
                self._renew_at = asked_at + 0.8 * (token.expires_in or 300)
            return self._token

    def _request_token(self) -> _Token:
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
        response = self._send(Request("POST", connection.token_url or "", body, headers), Login(), provider)
        token = _Token()
        with suppress(msgspec.DecodeError):
            token = msgspec.json.decode(response.body, type=_Token, strict=False)
        if response.status == 200 and token.access_token.isprintable() and token.access_token:
            return token
        if response.status in _TRANSIENT_STATUSES:
            raise self.error_for(response, provider)
        advice = _OAUTH_ADVICE.get(token.error, "Check token_url and the credentials.")
        cause = token.error if token.error in _OAUTH_ADVICE else f"HTTP {response.status}"
        is_refusal = token.error or response.status in (400, 401, 403)
        # Its text is not kept: a provider may echo the form, secrets included.
        raise StepError(f"{provider} gave no token ({cause}). {advice}", stage="login" if is_refusal else "address")

    def _send(self, request: Request, login: Login, who: str) -> Response:
        self._control.check()
        seconds = self._connection.timeout_seconds
        deadline = time.monotonic() + seconds
        headers = urllib3.HTTPHeaderDict({"Accept": "application/json", "Accept-Encoding": "gzip"})
        if request.body is not None:
            headers["Content-Type"] = self.media_type
        headers.update({**request.headers, **login.headers})
        request.tries_in_doubt += 1
        try:
            response = self._pool.request(
                request.method,
                _with_query(request.url, login.query),
                body=request.body,
                headers=headers,
                timeout=urllib3.Timeout(connect=min(_CONNECT_SECONDS, seconds), read=seconds),
                redirect=False,
                preload_content=False,
            )
            with self._cut_at(deadline, response, on_stop=not request.changes):
                content = _read_up_to(response, MAX_RESPONSE_BYTES)
        except Forbidden as error:
            request.tries_in_doubt -= 1
            raise StepError(f"{who} {error}.", stage="address") from None
        except failures.HTTPError as error:
            request.tries_in_doubt -= _came_before_sending(error)
            detail = self.without_secrets(str(error))
            raise _transport_error(error, detail, who, time.monotonic() >= deadline, seconds) from None
        if content is None:
            response.close()
            raise StepError(f"{who} sent more than {MAX_RESPONSE_BYTES >> 20} MB in one answer. {self.advice_on_size}")
        answer = Response(response.status, content, response.headers)
        request.tries_in_doubt -= not answer.leaves_doubt
        return answer

    @contextmanager
    def _cut_at(self, deadline: float, response: urllib3.BaseHTTPResponse, on_stop: bool) -> Iterator[None]:
        """A socket's timeout starts again with each byte, so it would never end an answer that trickles."""
        cut = partial(_shut, response)
        timer = threading.Timer(deadline - time.monotonic(), cut)
        timer.daemon = True
        timer.start()
        try:
            with self._control.interruptible(cut) if on_stop else nullcontext():
                yield
        finally:
            timer.cancel()

    def error_for(self, response: Response, who: str = "") -> StepError:
        status = response.status
        message = f"{who or self.server} answered {status_text(status)}."
        if status in _TRANSIENT_STATUSES:
            busy = _Busy(message, detail=self.explanation_in(response.body))
            with suppress(failures.InvalidHeader):
                busy.wait_seconds = urllib3.Retry().parse_retry_after(response.headers.get("Retry-After") or "0")
            return busy
        redirected = "Redirects are not followed: use the final address as the connection's url."
        advice = redirected if 300 <= status < 400 else self.advice.get(status, "")
        return HttpError(f"{message} {advice}".strip(), status, self.explanation_in(response.body))


def status_text(status: int) -> str:
    """In the standard's words, as a server's own could hold anything."""
    return f"{status}{next((f' {known.phrase}' for known in HTTPStatus if known == status), '')}"


def _with_query(url: str, query: dict[str, str]) -> str:
    """A link that the server gave may have these parameters already."""
    if not query:
        return url
    address, _, written = url.partition("#")[0].partition("?")
    others = [pair for pair in written.split("&") if pair and not dict(parse_qsl(pair, True)).keys() & query.keys()]
    return f"{address}?{'&'.join([*others, urlencode(query)])}"


def _origin(url: str) -> tuple[str | None, ...] | None:
    """Read by the parser that then opens it, so that the two cannot disagree."""
    try:
        parts = urllib3.util.parse_url(url)
    except failures.LocationParseError:
        return None
    return parts.scheme, parts.auth, parts.host, str(parts.port or (443 if parts.scheme == "https" else 80))


def _shut(response: urllib3.BaseHTTPResponse) -> None:
    with suppress(ValueError, RuntimeError, OSError):  # it has just been read to the end
        response.shutdown()


def _read_up_to(response: urllib3.BaseHTTPResponse, limit: int) -> bytes | None:
    announced = response.length_remaining
    if announced is not None and "Content-Encoding" not in response.headers:
        return response.read() if announced <= limit else None
    chunks, size = [], 0
    for chunk in response.stream(2**22):
        chunks.append(chunk)
        size += len(chunk)
        if size > limit:
            return None
    return b"".join(chunks)


def _came_before_sending(error: failures.HTTPError) -> bool:
    return isinstance(error, HandshakeError | failures.ConnectTimeoutError | failures.LocationValueError)


def _transport_error(error: failures.HTTPError, detail: str, who: str, late: bool, seconds: float) -> StepError:
    if isinstance(error, failures.SSLError) and not isinstance(error.args[0], ssl.SSLEOFError):
        if isinstance(error.args[0], ssl.SSLCertVerificationError):
            untrusted = "is not trusted here. If a private CA issued it, give that as ca_certificate"
            fault = _CERTIFICATE_FAULTS.get(error.args[0].verify_code, untrusted)
            return StepError(f"{who} has a TLS certificate that {fault}.", detail=detail, stage="tls")
        return StepError(f"{who} could not be reached over TLS. Check https and the port.", detail=detail, stage="tls")
    if isinstance(error, failures.LocationValueError):
        return StepError(f"{who} has an address that cannot be used.", detail=detail, stage="address")
    if isinstance(error, failures.NameResolutionError):
        return TransientError(f"{who} has a host name that could not be found.", detail=detail, stage="address")
    if isinstance(error, failures.ConnectTimeoutError):
        return TransientError(
            f"{who} could not be reached. Check its address and port.", detail=detail, stage="address"
        )
    if late or isinstance(error, failures.ReadTimeoutError):
        return TransientError(f"{who} timed out: no full answer within {seconds:g} seconds.", detail=detail)
    return TransientError(f"{who} broke off the connection.", detail=detail)

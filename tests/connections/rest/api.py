"""A real HTTP server on loopback, which answers as each test tells it to."""

import json
import socket
import threading
import time
from dataclasses import dataclass, field
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qsl

from tests.servers import HOST

# Closes the connection once it has the request, with no answer.
HANG_UP = object()


@dataclass
class Reply:
    status: int = 200
    body: Any = b""
    headers: dict = field(default_factory=dict)


@dataclass
class Call:
    method: str
    target: str
    headers: Any
    body: bytes
    at: float = field(default_factory=time.monotonic)

    @property
    def path(self):
        return self.target.partition("?")[0]

    @property
    def query(self):
        return dict(parse_qsl(self.target.partition("?")[2], keep_blank_values=True))

    @property
    def json(self):
        return json.loads(self.body, parse_float=Decimal)

    def number(self, name, default=0):
        return int(self.query.get(name, default))


class Api(ThreadingHTTPServer):
    """`answer` takes a `Call`, and gives a `Reply`, a body or `HANG_UP`."""

    def __init__(self):
        super().__init__((HOST, 0), _Handler)
        self.url = f"http://{HOST}:{self.server_port}/v1"
        self.calls = []
        self.answer = lambda call: {}
        self.ended = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.ended.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Clients that are stopped go away in the middle."""

    def gives(self, *answers):
        """In turn, and the last one from then on."""
        left = list(answers)
        self.answer = lambda call: left.pop(0) if len(left) > 1 else left[0]

    def hang(self):
        self.ended.wait()
        return HANG_UP

    def connection(self, **options):
        return {"name": "api", "type": "rest", "url": self.url, **options}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        call = Call(self.command, self.path, self.headers, self.rfile.read(int(self.headers["Content-Length"] or 0)))
        self.server.calls.append(call)
        reply = self.server.answer(call)
        if reply is HANG_UP:
            self.close_connection = True
            self.connection.shutdown(socket.SHUT_RDWR)
            return
        reply = reply if isinstance(reply, Reply) else Reply(200, reply)
        body = reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body).encode()
        self.send_response(reply.status)
        for name, value in {"Content-Length": len(body), **reply.headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_PUT = do_PATCH = do_DELETE = do_GET

    def log_message(self, *_):
        pass

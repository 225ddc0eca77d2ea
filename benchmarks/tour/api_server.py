"""A REST API that gives a file's lines as pages of records, and counts the records that it is sent."""

import sys
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import msgspec

from benchmarks.loads.page_server import serve


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    lines: list[bytes]
    received = 0

    def do_GET(self) -> None:
        if self.path == "/received":
            self._answer(b"%d" % Handler.received)
            return
        asked = dict(parse_qsl(urlsplit(self.path).query))
        start = int(asked["offset"])
        self._answer(b'{"data":[%b]}' % b",".join(self.lines[start : start + int(asked["limit"])]))

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        Handler.received += len(msgspec.json.decode(body, type=list[msgspec.Raw]))
        self._answer(b"{}")

    def _answer(self, body: bytes) -> None:
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass


if __name__ == "__main__":
    Handler.lines = [line for path in sys.argv[1:] for line in Path(path).read_bytes().splitlines()]
    serve(Handler)

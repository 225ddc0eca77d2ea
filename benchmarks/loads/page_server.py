"""An openEHR query endpoint that costs almost no CPU, so that the tools are measured and not the server.

It parses no AQL: only `offset`, `fetch`, the uid range in the parameters and a trailing DESC count.
"""

import json
import mmap
import os
import subprocess
import sys
import time
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread
from typing import Any, ClassVar

from benchmarks import WORK, BenchmarkFailed

from .dataset import Dataset
from .schema import COLUMNS

UUID_LENGTH = 36
# A row starts `["<ehr_id>","<composition uid>`.
UID_POSITION = len('["') + UUID_LENGTH + len('","')
COLUMNS_JSON = json.dumps([{"name": column.name, "path": column.path} for column in COLUMNS])


class Rows:
    def __init__(self, json_file: Path, offsets_file: Path) -> None:
        self.file = json_file.open("rb")
        self.json = mmap.mmap(self.file.fileno(), 0, access=mmap.ACCESS_READ)
        self.offsets = memoryview(offsets_file.read_bytes()).cast("Q")

    def select(self, request: dict[str, Any]) -> range:
        """The numbers of the rows that answer a request, in the order that it asks for."""
        parameters = request.get("query_parameters") or {}
        start, stop = parameters.get("etl_from"), parameters.get("etl_to")
        numbers = range(len(self.offsets) - 1)
        numbers = numbers[
            bisect_left(numbers, start, key=self.uid) if start else None : bisect_left(numbers, stop, key=self.uid)
            if stop
            else None
        ]
        if request["q"].rstrip().upper().endswith(" DESC"):
            numbers = numbers[::-1]
        return numbers[request.get("offset") :][: request.get("fetch")]

    def span(self, first: int, last: int) -> slice:
        """Where these rows and those between them lie, without the last comma."""
        return slice(self.offsets[first], self.offsets[last + 1] - 1)

    def uid(self, number: int) -> str:
        start = self.offsets[number] + UID_POSITION
        return self.json[start : start + UUID_LENGTH].decode()


class FileHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    rows: Rows

    def _send(self, span: slice) -> None:
        # Not socket.sendfile(), which moves the position of the file that all threads share.
        position = span.start
        while position < span.stop:
            position += os.sendfile(self.connection.fileno(), self.rows.file.fileno(), position, span.stop - position)

    def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
        pass


class Handler(FileHandler):
    delay_seconds = 0.0
    page_sizes: ClassVar[list[int]] = []

    def do_GET(self) -> None:
        """What it has sent so far."""
        self.send_json(json.dumps({"requests": len(self.page_sizes), "rows": sum(self.page_sizes)}).encode())

    def send_json(self, body: bytes) -> None:
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_POST(self) -> None:
        if self.path != "/query/aql":
            self.send_error(HTTPStatus.NOT_FOUND)
            return
        numbers = self.rows.select(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.page_sizes.append(len(numbers))
        time.sleep(self.delay_seconds)
        if numbers.step < 0:
            spans = [self.rows.span(number, number) for number in numbers]
        else:
            spans = [self.rows.span(numbers[0], numbers[-1])] if numbers else []
        meta = json.dumps({"_type": "RESULTSET", "resultsize": len(numbers)})
        head, tail = f'{{"meta":{meta},"columns":{COLUMNS_JSON},"rows":['.encode(), b"]}"
        commas = max(len(spans) - 1, 0)
        length = len(head) + sum(span.stop - span.start for span in spans) + commas + len(tail)

        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(length))
        self.end_headers()
        self.wfile.write(head)
        for index, span in enumerate(spans):
            if index:
                self.wfile.write(b",")
            self._send(span)
        self.wfile.write(tail)


def page_server(dataset: Dataset, delay_seconds: float = 0) -> AbstractContextManager[str]:
    return serving(__name__, dataset.json_file, dataset.offsets_file, str(delay_seconds))


@contextmanager
def serving(module: str, *arguments: Path | str) -> Iterator[str]:
    """Serve the rows from a process of their own, and yield its base URL."""
    command = [sys.executable, "-m", module, *arguments]
    with subprocess.Popen(
        command, cwd=WORK.parents[1], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        assert process.stdout
        if not (url := process.stdout.readline().strip()):
            raise BenchmarkFailed("The page server did not start.")
        yield url


def serve(handler: type[BaseHTTPRequestHandler]) -> None:
    server = ThreadingHTTPServer(("127.0.0.1", 0), handler)
    Thread(target=server.serve_forever, daemon=True).start()
    print(f"http://127.0.0.1:{server.server_port}", flush=True)
    # The pipe closes however the benchmark ends, so this process never outlives it.
    with suppress(KeyboardInterrupt):
        sys.stdin.read()


if __name__ == "__main__":
    Handler.rows, Handler.delay_seconds = Rows(*map(Path, sys.argv[1:3])), float(sys.argv[3])
    serve(Handler)

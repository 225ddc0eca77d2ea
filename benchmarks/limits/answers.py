"""What a source's server answers."""

import json
import sys
import threading
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache, partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from typing import Any

from benchmarks.limits.trial import MB, Limit, Outcome, Trial, chunks
from tests import servers

Answer = tuple[int, dict[str, str], Iterable[bytes]]
_VIEW = {"resource": "Patient", "select": [{"column": [{"name": "a", "path": "id"}]}]}
_JOBS: dict[str, tuple[str, dict[str, Any]]] = {
    "REST": ("rest", {"request": {"path": "/rows"}}),
    "AQL": ("openehr", {"query": "SELECT c/uid/value AS a FROM COMPOSITION c"}),
    "HFQL": ("fhir", {"query": "SELECT id AS a FROM Patient"}),
    "FHIR search": ("fhir", {"view": _VIEW}),
}


def _served(kind: str, job: dict[str, Any], answer: Callable[[int], Answer], trial: Trial, size: int) -> Outcome:
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, headers, body = answer(size)
            self.send_response_only(status)
            for name, value in {"Content-Type": "application/json", **headers}.items():
                self.send_header(name, value)
            self.end_headers()
            with suppress(ConnectionError):
                self.wfile.writelines(body)

        do_POST = do_GET

    answer(size)  # so that packing it is not timed
    with ThreadingHTTPServer((servers.HOST, 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            trial.define({"type": kind, "url": f"http://{servers.HOST}:{server.server_port}"}, job)
            return trial.run()
        finally:
            server.shutdown()


def _long(size: int) -> Answer:
    return 200, {}, chunks(b"[", (b" ", size), b"]")


@cache
def _packed(size: int) -> Answer:
    packer = zlib.compressobj(1, wbits=31)
    return 200, {"Content-Encoding": "gzip"}, [b"".join(map(packer.compress, _long(size)[2])), packer.flush()]


def _wide(keys: int) -> Answer:
    return 200, {}, [json.dumps([{"a": 1} | {f"c{n}": 1 for n in range(1, keys)}]).encode()]


def _endless(trial: Trial, pages: int) -> Outcome:
    numbers, job = count(), {"request": {"paging": "page", "start_at": 1, "max_pages": pages}}
    return _served("rest", job, lambda _: (200, {}, [b'[{"a":%d}]' % next(numbers)]), trial, pages)


def _web_template(nodes: Callable[[int], tuple], trial: Trial, size: int) -> Outcome:
    """Only the job editor reads one, so its reader is called alone."""
    path = trial.write("a.json", b'{"templateId":"t","tree":{"rmType":"COMPOSITION","children":[', *nodes(size), b"]}}")
    code = "import sys; from connections.connectors.openehr.templates.tree import read_tree as read\n"
    code += "try: read(open(sys.argv[1], 'rb').read())\nexcept Exception as error: print(error)"
    return trial.watch([sys.executable, "-c", code, path])


_LEAF, _BRANCH = b'{"rmType":"DV_TEXT","id":"a","aqlPath":"/a"}', b'{"rmType":"CLUSTER","aqlPath":"/a","children":['
LIMITS = [
    *(
        Limit(f"{name} answer{how}", (257 * MB, 4096 * MB), "256 MB", partial(_served, *job, answer))
        for name, job in _JOBS.items()
        for how, answer in (("", _long), (", gzip", _packed))
    ),
    Limit("REST keys", (2001, 1_000_000), "2,000", partial(_served, *_JOBS["REST"], _wide)),
    Limit("REST pages", (10, 2000), "max_pages", _endless),
    Limit(
        "Retry-After",
        (301, 10**12),
        "pause",
        partial(_served, *_JOBS["AQL"], lambda seconds: (429, {"Retry-After": str(seconds)}, [])),
    ),
    Limit(
        "Web template's nodes",
        (20_001, 2_000_000),
        "20,000",
        partial(_web_template, lambda n: ((_LEAF + b",", n), _LEAF)),
    ),
    Limit(
        "Web template's levels",
        (51, 1_000_000),
        "50 levels",
        partial(_web_template, lambda n: ((_BRANCH, n), _LEAF, (b"]}", n))),
    ),
]

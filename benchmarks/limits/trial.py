"""A portal with a home of its own, and the ways in which a user reaches it."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import urllib3

from benchmarks.limits.watch import MOST_BYTES, Usage, watched
from benchmarks.measure import HIDDEN_VARIABLES
from tests import servers

MB = 2**20
ETLPORTAL = Path(sys.executable).with_name("etlportal")
JOB = {"name": "job", "source": "source", "target": "warehouse", "table": "loaded", "mapping": [{"column": "a"}]}


@dataclass(frozen=True)
class Outcome:
    said: str
    usage: Usage


@dataclass(frozen=True)
class Limit:
    name: str
    # Just past it, and far past it.
    sizes: tuple[int, int]
    # What the refusal must say.
    words: str
    exceed: Callable[["Trial", int], Outcome]


class Trial:
    def __init__(self, folder: Path) -> None:
        self.folder, self.files = folder, folder / "files"
        self.files.mkdir()
        self.environment = {
            name: value
            for name, value in os.environ.items()
            if name not in HIDDEN_VARIABLES and not name.startswith("ETLPORTAL_")
        }
        self.environment |= {"ETLPORTAL_HOME": f"{folder}/home", "ETLPORTAL_PERMITTED_FOLDERS": f"ward={self.files}"}

    def prepare(self, *arguments: str | Path) -> str:
        return subprocess.check_output([ETLPORTAL, *arguments], env=self.environment, text=True)

    def define(self, source: dict[str, Any], job: dict[str, Any], **more: Any) -> None:
        connections = [{"name": "source"} | source, {"name": "warehouse", "type": "sqlite"}]
        file = {
            "format": 1,
            "project": {"slug": "ward"},
            "connections": [*connections, {"name": "out", "type": "download"}],
            "jobs": [{name: value for name, value in (JOB | job).items() if value is not None}],
            "plans": [{"name": "plan", "steps": [{"job": "job"}]}],
        }
        (path := self.folder / "project.json").write_text(json.dumps(file | more))
        self.prepare("apply", path)

    def write(self, name: str, *parts: bytes | tuple[bytes, int]) -> Path:
        """A part with a number is repeated that often."""
        with (path := self.files / name).open("wb") as file:
            file.writelines(chunks(*parts))
        return path

    def run(self, *options: str, most_bytes: int = MOST_BYTES) -> Outcome:
        return self.watch([ETLPORTAL, "run", "ward", "plan", *options], most_bytes)

    def watch(self, command: list[Any], most_bytes: int = MOST_BYTES) -> Outcome:
        process = subprocess.Popen(
            command, env=self.environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        with watched(process.pid, most_bytes) as usage:
            said, _ = process.communicate()
        return Outcome(said, usage)

    def ask(self, path: str, body: Any = None, times: int = 1, **headers: str) -> Outcome:
        """Gives the last answer of the API. With a body, it posts."""
        token = self.prepare("token", "ward", "--user", "ann", "--role", "admin").strip()
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"} | headers
        method, url = "GET" if body is None else "POST", f"/api/v1/projects/ward/{path}"
        body = json.dumps(body, separators=(",", ":")) if isinstance(body, dict) else body
        with self._site() as (pid, http), watched(pid) as usage:
            try:
                for _ in range(times):
                    answer = http.request(method, url, body, headers=headers, retries=False)
                said = f"{answer.status} {answer.data.decode()}"
            except urllib3.exceptions.HTTPError as error:
                said = repr(error)
        return Outcome(said, usage)

    @contextmanager
    def _site(self) -> Iterator[tuple[int, urllib3.HTTPConnectionPool]]:
        port = servers.free_port()
        command = [ETLPORTAL, "web", "--port", str(port)]
        with subprocess.Popen(
            command, env=self.environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        ) as site:
            try:
                http = urllib3.HTTPConnectionPool(servers.HOST, port)
                http.request("GET", "/healthz", retries=urllib3.Retry(100, backoff_factor=0.1, backoff_max=0.2))
                yield site.pid, http
            finally:
                site.terminate()


def chunks(*parts: bytes | tuple[bytes, int]) -> Iterable[bytes]:
    for part in parts:
        piece, times = part if isinstance(part, tuple) else (part, 1)
        at_once = max(MB // len(piece), 1)
        for done in range(0, times, at_once):
            yield piece * min(at_once, times - done)

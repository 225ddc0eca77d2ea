"""Times every page of the portal, every admin list and every API list, in a project with a long history."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import urllib3

from benchmarks import BenchmarkFailed
from benchmarks.measure import HIDDEN_VARIABLES
from tests import servers

TARGET_MS = 150


def measure(on_postgresql: bool, rounds: int) -> dict[str, float]:
    with ExitStack() as stack:
        home = stack.enter_context(tempfile.TemporaryDirectory(prefix="etlportal-benchmark-"))
        environment = {name: value for name, value in os.environ.items() if name not in HIDDEN_VARIABLES}
        environment |= {"ETLPORTAL_HOME": home, "DJANGO_SETTINGS_MODULE": "etlportal.settings"}
        if on_postgresql:
            postgres = stack.enter_context(servers.postgresql())
            environment["DATABASE_URL"] = postgres.url(postgres.create_database())
        filled = subprocess.check_output([sys.executable, "-m", "benchmarks.long_history"], env=environment, text=True)
        session, *paths = filled.split()
        port = servers.free_port()
        site = subprocess.Popen(
            [Path(sys.executable).with_name("etlportal"), "web", "--port", str(port)], env=environment
        )
        stack.callback(site.wait)
        stack.callback(site.terminate)
        retries = urllib3.Retry(10, redirect=0, backoff_factor=0.2)
        http = urllib3.HTTPConnectionPool(
            servers.HOST, port, headers={"Cookie": f"sessionid={session}"}, retries=retries
        )
        return {path: p95(http, path, rounds) for path in paths}


def p95(http: urllib3.HTTPConnectionPool, path: str, rounds: int) -> float:
    times = []
    for _ in range(rounds + 1):
        began = time.perf_counter()
        if (status := http.request("GET", path).status) != 200:
            raise BenchmarkFailed(f"{path} answered {status}.")
        times.append((time.perf_counter() - began) * 1000)
    return sorted(times[1:])[int(0.95 * rounds) - 1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=40)
    rounds = parser.parse_args().rounds
    print("| Database | Face | Pages | Over the target | The slowest, p95 in ms |\n|---|---|---:|---:|---|")
    for label, on_postgresql in (("PostgreSQL", True), ("Embedded", False)):
        times = measure(on_postgresql, rounds)
        for face, start in (("Portal", "/projects/"), ("Admin", "/admin/"), ("API", "/api/")):
            ranked = sorted(((ms, path) for path, ms in times.items() if path.startswith(start)), reverse=True)
            over = sum(ms > TARGET_MS for ms, _ in ranked)
            slowest = ", ".join(f"`{re.sub('.*/ward', '', path)}` {ms:.0f}" for ms, path in ranked[: max(over, 3)])
            print(f"| {label} | {face} | {len(ranked)} | {over} | {slowest} |", flush=True)


if __name__ == "__main__":
    main()

"""Load AQL pages into PostgreSQL with etlportal, tuned dlt and bare COPY, and compare them (on Linux)."""

import argparse
import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psycopg

from benchmarks import BenchmarkFailed
from benchmarks.measure import Command, Measurement, measure
from tests.programs import MissingServer
from tests.servers import PostgreSQL, postgresql

from .dataset import Dataset, cached_dataset
from .page_server import page_server
from .report import Results, report
from .schema import TABLE
from .tools import TOOLS, Setup, Tool
from .verify import verify


@contextmanager
def fresh_setup(dataset: Dataset, source_url: str, server: PostgreSQL) -> Iterator[Setup]:
    database = server.create_database()
    with tempfile.TemporaryDirectory(prefix="etlportal-benchmark-") as folder:
        yield Setup(dataset, source_url, server, database, Path(folder))
    # Or autovacuum would work on this table during the next tool's run.
    execute(server.url("postgres"), f"DROP DATABASE {database}")


def execute(url: str, *statements: str) -> None:
    with psycopg.connect(url, autocommit=True) as connection:
        for statement in statements:
            connection.execute(statement)


def load(tool: Tool, command: Command, setup: Setup, phase: str) -> Measurement:
    execute(setup.database_url, "CHECKPOINT")
    print(f"{tool.label}, {phase}: ", end="", file=sys.stderr, flush=True)
    measurement = measure(command)
    print(f"{measurement.seconds:.2f} s", file=sys.stderr)
    checksum = int(setup.dataset.checksum_file.read_text())
    with psycopg.connect(setup.database_url) as connection:
        verify(connection, rows=setup.dataset.rows, checksum=checksum, uuid_type=tool.uuid_type)
    return measurement


def load_twice(tool: Tool, setup: Setup) -> tuple[Measurement, Measurement]:
    command = tool.prepare(setup)
    first = load(tool, command, setup, "first load")
    execute(
        setup.database_url,
        # A reload that did nothing must not pass the check.
        f"UPDATE {TABLE} SET comment = 'stale' WHERE ctid = (SELECT ctid FROM {TABLE} LIMIT 1)",
        # Now, so that autovacuum does not do it during the reload.
        f"VACUUM ANALYZE {TABLE}",
    )
    return first, load(tool, command, setup, "reload")


def compare(names: list[str], repeat: int, dataset: Dataset, source_url: str, server: PostgreSQL) -> str:
    for name in names:
        with fresh_setup(dataset, source_url, server) as setup:
            load(TOOLS[name], TOOLS[name].prepare(setup), setup, "warm-up")
    results: Results = {name: [] for name in names}
    # The tools take turns, so that a slow minute on the machine does not fall on one alone.
    for _ in range(repeat):
        for name in names:
            with fresh_setup(dataset, source_url, server) as setup:
                results[name].append(load_twice(TOOLS[name], setup))
    with psycopg.connect(server.url("postgres")) as connection:
        [(version,)] = connection.execute("SHOW server_version")
    return report(results, rows=dataset.rows, postgresql_version=version.split()[0])


def keep_open(tool: Tool, setup: Setup) -> None:
    command = tool.prepare(setup)
    print(f"Source: {setup.source_url}\nTarget: {setup.database_url}\n\n{command}\n")
    print("Press Ctrl-C to stop the servers.", flush=True)
    signal.pause()


def positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return number


def tool_names(text: str) -> list[str]:
    names = list(dict.fromkeys(text.split(",")))
    if not set(names) <= set(TOOLS):
        raise argparse.ArgumentTypeError(f"choose from {', '.join(TOOLS)}")
    return names


def main() -> None:
    parser = argparse.ArgumentParser(prog=f"python -m {__package__}", description=__doc__)
    parser.add_argument("--rows", type=positive, default=1_000_000, help="default: %(default)s")
    parser.add_argument("--repeat", type=positive, default=3, help="timed rounds (default: %(default)s)")
    parser.add_argument("--only", type=tool_names, default=",".join(TOOLS), help="default: %(default)s")
    parser.add_argument("--keep-open", action="store_true", help="set up the first tool, print its command and wait")
    options = parser.parse_args()

    # Unwind on `kill` as on Ctrl-C, so that no server is left behind.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    dataset = cached_dataset(options.rows)
    with postgresql(durable=True) as server, page_server(dataset.json_file, dataset.offsets_file) as url:
        if options.keep_open:
            with suppress(KeyboardInterrupt), fresh_setup(dataset, url, server) as setup:
                keep_open(TOOLS[options.only[0]], setup)
        else:
            print(compare(options.only, options.repeat, dataset, url, server))


if __name__ == "__main__":
    try:
        main()
    except (BenchmarkFailed, MissingServer) as error:
        sys.exit(str(error))

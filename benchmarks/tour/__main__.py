import argparse
import shutil
import signal
import socket
import sqlite3
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import psycopg
import pyarrow.parquet
import urllib3
from python_calamine import CalamineWorkbook

from benchmarks import BenchmarkFailed
from benchmarks.loads.__main__ import positive
from benchmarks.loads.databases import MariaDB, PostgreSQL
from benchmarks.loads.page_server import serving
from benchmarks.measure import Command, Measurement, measure
from tests.programs import MissingServer
from tests.servers import HOST, openssh

from . import __doc__
from .cases import GROUPS, Case
from .shapes import SHAPES, write_file
from .tools import ETLPORTAL, TOOLS, Stop

DATABASES = {"postgresql": PostgreSQL, "mariadb": MariaDB}
TARGET = 2


class Tour:
    def __init__(self, stack: ExitStack, rows: int) -> None:
        self._rows, self._made = rows, set[str]()
        self._servers = {name: stack.enter_context(kind.start_server()) for name, kind in DATABASES.items()}
        self._origin = PostgreSQL(self._servers["postgresql"])
        self._connection = stack.enter_context(_connected(self._origin.url))
        self._folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self._dead_end = stack.enter_context(socket.socket())
        self._dead_end.bind((HOST, 0))
        measure(Command([ETLPORTAL, "migrate"], self._folder, {"ETLPORTAL_HOME": str(self._folder / "home")}))
        (self._folder / "in").mkdir()

    def _file_for(self, case: Case) -> Path | None:
        if case.shape not in self._made:
            self._made.add(case.shape)
            self._connection.execute(f"CREATE TABLE {case.shape} AS {SHAPES[case.shape].select(self._rows, True)}")
            self._connection.execute(f"VACUUM (FREEZE, ANALYZE) {case.shape}")
        if case.source in DATABASES:
            return None
        if not (path := self._folder / "in" / f"{case.shape}.{case.source}").exists():
            write_file(self._connection, case.shape, path)
        return path

    @contextmanager
    def stop(self, case: Case) -> Iterator[Stop]:
        with ExitStack() as stack:
            kind, folder = DATABASES.get(case.target), Path(stack.enter_context(tempfile.TemporaryDirectory()))
            database = kind and stack.enter_context(kind.made_on(self._servers[case.target]))
            dead_end, file, api, sftp = (
                "http://{}:{}".format(*self._dead_end.getsockname()),
                self._file_for(case),
                "",
                None,
            )
            if "rest" in (case.source, case.target):
                api = stack.enter_context(serving(f"{__package__}.api_server", *filter(None, [file])))
            if case.over_sftp:
                sftp = stack.enter_context(openssh())
                (sftp.home / "out").mkdir()
                (sftp.home / "out").chmod(0o777)
                file = file and Path(shutil.copy(file, sftp.home))
            yield Stop(
                case,
                self._rows,
                self._origin,
                file,
                database,
                folder,
                self._folder / "home",
                dead_end,
                api,
                sftp,
                stack,
            )

    def time(self, case: Case, tool: str) -> Measurement | None:
        with self.stop(case) as stop:
            if not (command := TOOLS[tool](stop)):
                return None
            if case.reloads:
                measure(command)
                with _connected(stop.target) as target:
                    for column in ("id", "patient", "taken_at") * case.is_indexed:
                        target.execute(f"CREATE INDEX ON loaded ({column})")
                    if case.action != "KEEP":
                        target.execute(f"UPDATE loaded SET ward = -1 WHERE id % {case.changed} = 0")
                    target.execute("VACUUM ANALYZE loaded")
            self._origin.settle()
            run = measure(command)
            self._verify(stop, is_ours=tool in ("etlportal", "worker"))
            return run

    def _verify(self, stop: Stop, is_ours: bool) -> None:
        """In PostgreSQL each of our values, and otherwise the number of rows. Transformed rows must only be there."""
        case, shape = stop.case, SHAPES[stop.case.shape]
        is_exact = is_ours and case.target == "postgresql" and "transforms" not in case.job
        cells = ", ".join(name + "::jsonb" * (kind == "JSON") for name, kind in stop.types.items())
        sums = f"SELECT count(*), {f'sum(hashtext(row({cells})::text))' if is_exact else 0}"
        [expected] = self._connection.execute(f"{sums} FROM ({shape.select(self._rows, False)}) t")
        if case.target == "postgresql":
            with _connected(stop.target) as target:
                [found] = target.execute(f"{sums} FROM loaded")
        else:
            found = _count(stop), 0
        times = 2 if case.action == "KEEP" else 1
        if not (found[0] if "transforms" in case.job else found == tuple(times * each for each in expected)):
            raise BenchmarkFailed(f"{case.label}: the target has {found}, not {expected}.")


def _connected(url: str) -> psycopg.Connection:
    return psycopg.connect(url, autocommit=True, options="-c timezone=UTC")


def _count(stop: Stop) -> int:
    ending = stop.case.target
    if stop.database:
        with closing(stop.database.server.connect(stop.database.name)) as connection:
            connection.query("SELECT count(*) FROM loaded")
            return int(connection.store_result().fetch_row()[0][0])
    if ending == "rest":
        return urllib3.request("GET", f"{stop.api}/received").json()
    if ending == "sqlite":
        [path] = stop.folder.rglob("loaded.db")
        with closing(sqlite3.connect(path)) as connection:
            return connection.execute("SELECT count(*) FROM loaded").fetchone()[0]
    places = (stop.out, stop.folder, stop.folder / "loaded/public/loaded")
    files = [path for place in places for path in place.glob(f"*.{ending}")]
    if ending == "parquet":
        return sum(pyarrow.parquet.read_metadata(path).num_rows for path in files)
    if ending == "xlsx":
        return CalamineWorkbook.from_path(files[0]).get_sheet_by_index(0, load_merged_cells=False).height - 1
    return sum(path.read_bytes().count(b"\n") - (ending == "csv") for path in files)


def main() -> None:
    parser = argparse.ArgumentParser(prog=f"python -m {__package__}", description=__doc__)
    parser.add_argument("group", choices=GROUPS, nargs="+")
    parser.add_argument("--rows", type=positive, default=1_000_000, help="default: %(default)s")
    parser.add_argument("--tool", choices=TOOLS, action="append", help="may be repeated (default: all)")
    parser.add_argument("--only", default="", help="the cases with this in their label")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    tools = options.tool or list(TOOLS)
    headings = [*(f"{tool}, s" for tool in tools), "etlportal, MB", "Against the faster peer"]
    print(f"| Case | {' | '.join(headings)} |\n|---|{'---:|' * len(headings)}")
    with ExitStack() as stack:
        tour = Tour(stack, options.rows)
        for case in (case for group in options.group for case in GROUPS[group] if options.only in case.label):
            runs = {tool: tour.time(case, tool) for tool in tools}
            print(f"| {case.label} | {' | '.join(_cells(runs))} |", flush=True)


def _cells(runs: dict[str, Measurement | None]) -> list[str]:
    ours, peers = runs.get("etlportal"), [run.seconds for tool in ("dlt", "sling") if (run := runs.get(tool))]
    lead = round(min(peers) / ours.seconds, 1) if ours and peers else None
    return [
        *(f"{run.seconds:.1f}" if run else "" for run in runs.values()),
        f"{ours.peak_bytes / 1e6:,.0f}" if ours else "",
        "" if lead is None else f"{lead}x" if lead >= TARGET else f"**{lead}x**",
    ]


if __name__ == "__main__":
    try:
        main()
    except (BenchmarkFailed, MissingServer) as error:
        sys.exit(str(error))

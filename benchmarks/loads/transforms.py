"""What transforms add to a load of AQL into PostgreSQL, and the memory that a sort takes (on Linux)."""

import argparse
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from statistics import median

import psycopg

from benchmarks import BenchmarkFailed
from benchmarks.measure import HIDDEN_VARIABLES, Command, measure
from tests.programs import MissingServer

from .__main__ import positive, started
from .dataset import Dataset, cached_dataset
from .readings import POSITION_CODES, readings
from .schema import TABLE
from .tools import ROUTES, Setup, prepare_etlportal

FIVE = [
    {"kind": "filter", "where": "systolic IS NOT NULL"},
    {"kind": "derive", "column": "high", "expression": "systolic >= 140"},
    {"kind": "check", "rule": "systolic BETWEEN 20 AND 300", "message": "Implausible pressure"},
    {"kind": "value_map", "column": "body_position", "values": POSITION_CODES},
    {"kind": "pseudonymise", "columns": ["ehr_id"]},
]
SORT = [{"kind": "sort", "by": ["start_time desc", "composition_id"]}]


def expected_of_five(dataset: Dataset) -> tuple[int, ...]:
    kept = high = standing = 0
    patients = set()
    for each in readings(dataset.rows):
        if each.systolic is not None:
            kept, high, standing = (
                kept + 1,
                high + (each.systolic >= 140),
                standing + (each.body_position == "Standing"),
            )
            patients.add(each.ehr_id)
    return kept, high, standing, len(patients)


def ask(setup: Setup, sql: str) -> tuple:
    with psycopg.connect(setup.target.url) as connection:
        return connection.execute(sql).fetchone()


def compare(rows: int, repeat: int) -> None:
    dataset = cached_dataset(rows)
    expected, runs = expected_of_five(dataset), {"None": [], "Five": []}
    counts = "count(*), count(*) FILTER (WHERE high), count(*) FILTER (WHERE body_position = 'at1000')"
    with started(ROUTES["aql-postgresql"], dataset) as (fresh_setup, _):
        for _ in range(repeat + 1):
            for name, transforms in zip(runs, ([], FIVE), strict=True):
                with fresh_setup() as setup:
                    command = prepare_etlportal(setup, transforms=transforms)
                    setup.target.settle()
                    runs[name].append(measure(command))
                    if not transforms:
                        setup.target.verify(dataset, keeps_uuids=True)
                    elif ask(setup, f"SELECT {counts}, count(DISTINCT ehr_id) FROM {TABLE}") != expected:
                        raise BenchmarkFailed("The transformed table is wrong.")
    print("| Transforms | Seconds | CPU seconds | Added |\n|---|---:|---:|---:|")
    plain = median(run.seconds for run in runs["None"][1:])
    for name, (_warm_up, *timed) in runs.items():
        seconds, cpu = median(run.seconds for run in timed), median(run.cpu_seconds for run in timed)
        print(f"| {name} | {seconds:.2f} | {cpu:.2f} | {seconds / plain - 1:.0%} |")


def watched(command: Command) -> tuple[float, int]:
    """Its seconds, and the sum of the peaks of its process and its children, which need not fall together."""
    inherited = {name: value for name, value in os.environ.items() if name not in HIDDEN_VARIABLES}
    begun, peaks = time.perf_counter(), {}
    with subprocess.Popen(command.arguments, env=inherited | command.environment, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(OSError, IndexError):
                lists = Path(f"/proc/{process.pid}/task").glob("*/children")
                for pid in [process.pid, *(child for each in lists for child in each.read_text().split())]:
                    peaks[pid] = int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) * 1024
            time.sleep(0.05)
    if process.returncode:
        raise BenchmarkFailed(f"This command failed: {command}")
    return time.perf_counter() - begun, sum(peaks.values())


def sort(rows: int) -> None:
    dataset = cached_dataset(rows)
    with started(ROUTES["aql-postgresql"], dataset) as (fresh_setup, _), fresh_setup() as setup:
        seconds, peak = watched(prepare_etlportal(setup, transforms=SORT))
        setup.target.verify(dataset, keeps_uuids=True)
        # The server fills up earlier pages with rows that fit, so only the first row of each page tells the order.
        rising = "start_time > lag(start_time) OVER (ORDER BY ctid)"
        firsts = f"SELECT {rising} AS rises FROM {TABLE} WHERE (ctid::text::point)[1] = 1"
        if ask(setup, f"SELECT count(*) FILTER (WHERE rises) FROM ({firsts}) pages") != (0,):
            raise BenchmarkFailed("The rows are not in order.")
    print(f"{rows:,} rows were read, sorted and loaded in {seconds:.1f} s, with {peak / 1e6:.0f} MB in all processes.")


def main() -> None:
    parser = argparse.ArgumentParser(prog=f"python -m {__package__}.transforms", description=__doc__)
    parser.add_argument("what", choices=["five", "sort"])
    parser.add_argument("--rows", type=positive, help="default: 1,000,000 for five, and ten times that for sort")
    parser.add_argument("--repeat", type=positive, default=5, help="timed rounds of five (default: %(default)s)")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if options.what == "five":
        compare(options.rows or 1_000_000, options.repeat)
    else:
        sort(options.rows or 10_000_000)


if __name__ == "__main__":
    try:
        main()
    except (BenchmarkFailed, MissingServer) as error:
        sys.exit(str(error))

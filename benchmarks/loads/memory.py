"""Load a file of each streaming format into PostgreSQL, then one of ten times the rows, and compare peak memory."""

import argparse
import signal
import sys

from benchmarks import BenchmarkFailed
from tests.programs import MissingServer

from .__main__ import load, positive, started
from .dataset import cached_dataset
from .files import WRITERS
from .tools import ROUTES

TIMES = 10


def main() -> None:
    parser = argparse.ArgumentParser(prog=f"python -m {__package__}.memory", description=__doc__)
    parser.add_argument("--rows", type=positive, default=1_000_000, help="of the smaller file (default: %(default)s)")
    parser.add_argument("--only", choices=WRITERS, action="append", help="one format; may be repeated")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sizes = (options.rows, TIMES * options.rows)
    print(f"| Format | {' | '.join(f'{rows:,} rows: peak MB, CPU s' for rows in sizes)} |\n|---|---:|---:|")
    for ending in options.only or WRITERS:
        route, cells = ROUTES[f"{ending}-postgresql"], []
        for rows in sizes:
            with started(route, cached_dataset(rows)) as (fresh_setup, _), fresh_setup() as setup:
                tool = route.tools["etlportal"]
                run = load(tool, tool.prepare(setup), setup, f"{rows:,} rows of {ending}")
            cells.append(f"{run.peak_bytes / 1e6:.0f}, {run.cpu_seconds:.1f}")
        print(f"| {ending} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    try:
        main()
    except (BenchmarkFailed, MissingServer) as error:
        sys.exit(str(error))

"""The time and peak memory of skip_unchanged from PostgreSQL into PostgreSQL, at one size and at ten times that."""

import argparse
import json
import signal
import sys
import tempfile
from pathlib import Path

import psycopg

from benchmarks import BenchmarkFailed
from benchmarks.loads.__main__ import positive
from benchmarks.loads.databases import PostgreSQL
from benchmarks.measure import Command, measure
from tests.programs import MissingServer

FILL = "CREATE TABLE results AS SELECT n AS id, md5(n::text) AS code, n % 200 AS value FROM generate_series(1, {}) n"
RUNS = {"First load": "", "1% changed": "UPDATE results SET value = -1 WHERE id % 100 = 0", "Nothing changed": ""}
CHECKSUM = "SELECT count(*), sum(hashtext(concat(id, code, value))) FROM {}"


def runs(database: PostgreSQL, keys: int, folder: Path) -> list[str]:
    job = {"name": "job", "source": "db", "query": "SELECT * FROM results", "target": "db", "table": "copy"}
    job |= {"key": ["id"], "skip_unchanged": True, "parameter_sets": [{"name": "all", "action": "MERGE"}]}
    project = {"format": 1, "project": {"slug": "benchmark"}, "connections": [database.connection("db")], "jobs": [job]}
    (folder / "project.json").write_text(json.dumps(project | {"plans": [{"name": "load", "steps": [{"job": "job"}]}]}))
    script, environment = Path(sys.executable).with_name("etlportal"), {"ETLPORTAL_HOME": str(folder / "home")}
    measure(Command([script, "apply", "project.json"], folder, environment))
    cells = []
    with psycopg.connect(database.url, autocommit=True) as connection:
        connection.execute(FILL.format(keys))
        for change in RUNS.values():
            connection.execute(change or "SELECT 1")
            database.settle()
            run = measure(Command([script, "run", "benchmark", "load"], folder, environment))
            source, copy = (connection.execute(CHECKSUM.format(each)).fetchone() for each in ("results", "copy"))
            if source != copy:
                raise BenchmarkFailed("The table differs from its source.")
            cells.append(f"{run.seconds:.1f}, {run.peak_bytes / 1e6:.0f}")
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(prog=f"python -m {__spec__.name}", description=__doc__)
    parser.add_argument("--keys", type=positive, default=1_000_000, help="of the smaller table (default: %(default)s)")
    smaller = parser.parse_args().keys
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    print(f"| Keys | {' | '.join(f'{name}: s, MB' for name in RUNS)} |\n|---:|{'---:|' * len(RUNS)}")
    with PostgreSQL.start_server() as server:
        for keys in (smaller, 10 * smaller):
            with PostgreSQL.made_on(server) as database, tempfile.TemporaryDirectory() as folder:
                print(f"| {keys:,} | {' | '.join(runs(database, keys, Path(folder)))} |", flush=True)


if __name__ == "__main__":
    try:
        main()
    except (BenchmarkFailed, MissingServer) as error:
        sys.exit(str(error))

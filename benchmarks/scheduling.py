"""How soon `etlportal serve` starts, stops, schedules and recovers, on Redis with PostgreSQL and embedded."""

import argparse
import os
import signal
import statistics
import tempfile
import time
from contextlib import ExitStack, redirect_stdout
from datetime import datetime
from pathlib import Path

os.environ["DJANGO_SETTINGS_MODULE"] = "tests.settings"
import django

django.setup()

from benchmarks import BenchmarkFailed
from etlportal.demo.sample_server import Repository, SampleServer
from tests import servers
from tests.cluster import Cluster
from tests.harness import wait_until
from tests.mailbox import Mailbox
from tests.warehouses.postgresql import PostgresWarehouse

PROJECTS = 20


def manual_runs(cluster: Cluster, count: int) -> dict[str, list[float]]:
    """Each is timed from before its request is sent."""
    times: dict[str, list[float]] = {"Run, until running": [], "Run, until the source is asked": [], "Stop": []}
    answer = cluster.server.faults.before_query
    for _ in range(count):
        asked, release = cluster.hold_source()
        began = time.time()
        number = cluster.api("POST", "plans/1/run/")["id"]
        asked.wait(30)
        times["Run, until the source is asked"].append(time.time() - began)
        stopped = time.time()
        cluster.api("POST", f"executions/{number}/stop/")
        report = cluster.ended(number)
        if report["status"] != "stopped":
            raise BenchmarkFailed(f"An execution was {report['status']}, not stopped.")
        times["Run, until running"].append(instant(report["started_at"]) - began)
        times["Stop"].append(instant(report["finished_at"]) - stopped)
        release.set()
        cluster.server.faults.before_query = answer
    return times


def recovery(cluster: Cluster) -> list[float]:
    """A frozen process is the slow case: only its lease tells that it is gone."""
    asked, release = cluster.hold_source()
    number = cluster.queue()
    asked.wait(30)
    [(holder,)] = cluster.sql(f"SELECT lease_holder FROM executions_execution WHERE id = {number}")
    process, began = int(holder.split(":")[-2]), time.time()
    os.kill(process, signal.SIGSTOP)
    report = cluster.ended(number, 120)
    os.kill(process, signal.SIGCONT)
    release.set()
    return [instant(report["finished_at"]) - began]


def schedules(cluster: Cluster, warehouse: PostgresWarehouse, count: int) -> list[float]:
    """Each plan loads a row into PostgreSQL, so the workers compete for the processors meanwhile."""
    minute = (time.time() + 30 + count / 15) // 60 * 60 + 60
    for project in range(PROJECTS):
        job = cluster.job({"n": "INTEGER"}, [[1]], table=f"t{project}")
        file = cluster.project_file(warehouse, job, slug=f"p{project}")
        crons = {n: time.strftime("%S %M %H * * ?", time.gmtime(minute + n * 60 // count)) for n in range(count)}
        file["plans"] = [
            {"name": f"plan {n}", "steps": [{"job": "job"}], "schedule": {"cron": crons[n], "time_zone": "UTC"}}
            for n in range(project, count, PROJECTS)
        ]
        cluster.apply(file)
    time.sleep(minute - 1 - time.time())
    # Timed by when another connection can see it.
    seen: dict[int, tuple[int, float]] = {}
    while time.time() < minute + 65:
        sql = "SELECT id, lane, scheduled_for FROM executions_execution WHERE scheduled_for IS NOT NULL AND id > {}"
        rows = cluster.sql(sql.format(max(seen, default=0)))
        seen |= {number: (lane, time.time() - instant(due)) for number, lane, due in rows}
        time.sleep(0.05)
    if len(seen) != count or len({lane for lane, _ in seen.values()}) != count:
        raise BenchmarkFailed(f"{len(seen)} executions were queued for {count} schedules.")
    return [late for _, late in seen.values()]


def instant(moment: datetime | str) -> float:
    return datetime.fromisoformat(str(moment).removesuffix("+00:00") + "+00:00").timestamp()


def measure(on_redis: bool, count: int) -> dict[str, list[float]]:
    with ExitStack() as stack:
        postgres = stack.enter_context(servers.postgresql(durable=True))
        source = stack.enter_context(SampleServer(Repository()))
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="etlportal-benchmark-")))
        parts = (postgres.url(postgres.create_database()), stack.enter_context(servers.Redis())) if on_redis else ()
        cluster, warehouse = Cluster(folder, source, Mailbox(), *parts), PostgresWarehouse(postgres)
        stack.enter_context(redirect_stdout(None))
        stack.callback(cluster.end_all)
        del cluster.environment["ETLPORTAL_LEASE_SECONDS"]
        cluster.command("migrate")
        cluster.define(warehouse, cluster.job({"n": "INTEGER"}, [[1]]))
        cluster.open_site("serve")
        wait_until(lambda: not cluster.api("GET", "/healthz")["warnings"])
        time.sleep(2)
        return {
            **manual_runs(cluster, 30),
            "A frozen worker's execution is settled": recovery(cluster),
            f"{count:,} schedules, queued late by": schedules(cluster, warehouse, count),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--schedules", type=int, default=1000)
    count = parser.parse_args().schedules
    print("| Set-up | Seconds for | Median | p99 | Longest |\n|---|---|---:|---:|---:|")
    for label, on_redis in (("Redis, PostgreSQL", True), ("Embedded", False)):
        for what, times in measure(on_redis, count).items():
            p99 = sorted(times)[int(len(times) * 0.99)]
            print(f"| {label} | {what} | {statistics.median(times):.2f} | {p99:.2f} | {max(times):.2f} |", flush=True)


if __name__ == "__main__":
    main()

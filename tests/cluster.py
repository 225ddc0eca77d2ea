"""A whole portal of real processes, driven through its API."""

import json
import os
import signal
import subprocess
import threading
from contextlib import suppress

import psycopg
import urllib3

from tests.harness import Process, wait_until
from tests.servers import HOST, free_port


class Cluster(Process):
    """Embedded, unless it is given a database and Redis."""

    def __init__(self, folder, server, mailbox, database=None, redis=None):
        super().__init__(folder, server)
        self.database, self.redis, self.port = database, redis, free_port()
        self.log = folder / "services.log"
        self.environment |= {"EMAIL_URL": mailbox.url, "ETLPORTAL_LEASE_SECONDS": "5"}
        if database:
            self.environment |= {"DATABASE_URL": database, "REDIS_URL": redis.url}
        self._http, self._services = None, []

    def service(self, *arguments):
        with self.log.open("a") as log:
            self._services.append(self.start(*arguments, stdout=log, stderr=log, start_new_session=True))
        return self._services[-1]

    def signal(self, service, number):
        """To all its processes, as when a machine goes."""
        os.killpg(service.pid, number)
        if number == signal.SIGKILL:
            service.wait()

    def open_portal(self):
        self.sql("DELETE FROM executions_service")
        self.service("serve", "--port", self.port)
        wait_until(lambda: len(self.sql("SELECT 1 FROM executions_service")) == 2)

    def open_site(self, command="web"):
        site = self.service(command, "--port", self.port)
        token = self.command("token", "ward", "--user", "robot", "--role", "admin").out.strip()
        retries = urllib3.Retry(12, backoff_factor=0.05, backoff_max=1)
        self._http = urllib3.PoolManager(headers={"Authorization": f"Bearer {token}"}, retries=retries)
        return site

    def api(self, method, path, body=None):
        path = path if path.startswith("/") else f"/api/v1/projects/ward/{path}"
        response = self._http.request(method, f"http://{HOST}:{self.port}{path}", json=body)
        assert response.status < 300, response.data
        return json.loads(response.data or "null")

    def queue(self, plan="plan"):
        [found] = self.api("GET", f"plans/?name={plan}")["results"]
        return self.api("POST", f"plans/{found['id']}/run/")["id"]

    def report(self, number):
        return self.api("GET", f"executions/{number}/")

    def ended(self, number, seconds=30):
        wait_until(lambda: self.report(number)["status"] not in ("queued", "running"), seconds)
        return self.report(number)

    def sql(self, statement):
        if not self.database:
            return super().sql(statement)
        with psycopg.connect(self.database, autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def hold_source(self):
        """Queries wait until the second event is set. The first says that one has come."""
        answer, asked, release = self.server.faults.before_query, threading.Event(), threading.Event()
        self.server.faults.before_query = lambda *request: (asked.set(), release.wait(60), answer(*request))[-1]
        return asked, release

    def kill_all(self):
        for service in self._services:
            if service.poll() is None:
                with suppress(ProcessLookupError):
                    self.signal(service, signal.SIGKILL)

    def end_all(self):
        self.kill_all()
        super().end_all()
        print(self.log.read_text() if self.log.exists() else "")


def processes_of(service):
    listed = subprocess.run(["ps", "-A", "-o", "pgid=,pid=,stat="], capture_output=True, text=True).stdout
    rows = map(str.split, listed.splitlines())
    return sorted(int(pid) for group, pid, state in rows if int(group) == service.pid and state[0] != "Z")

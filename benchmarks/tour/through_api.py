"""Starts a plan as an integration or the portal's button does, and waits for its end. It imports next to nothing."""

import json
import sys
import time
from http.client import HTTPConnection


def run(port: str, token: str, name: str) -> None:
    def ask(method: str, path: str) -> dict:
        line = HTTPConnection("127.0.0.1", int(port))
        line.request(method, f"/api/v1/projects/tour/{path}", headers={"Authorization": f"Bearer {token}"})
        return json.load(line.getresponse())

    [plan] = (each["id"] for each in ask("GET", "plans/")["results"] if each["name"] == name)
    report = ask("POST", f"plans/{plan}/run/")
    while not report["finished_at"]:
        time.sleep(0.1)
        report = ask("GET", f"executions/{report['id']}/")
    if report["status"] not in ("succeeded", "completed_with_errors"):
        sys.exit(json.dumps(report))


if __name__ == "__main__":
    run(*sys.argv[1:])

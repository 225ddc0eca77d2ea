"""Each tool's command for a case. A peer has none where it cannot do the same work."""

import json
import shutil
import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import urllib3

from benchmarks import peers
from benchmarks.loads.databases import Database
from benchmarks.measure import Command, inherited, measure
from tests.servers import HOST, OpenSSH, free_port

from .cases import Case
from .shapes import SHAPES

ETLPORTAL = Path(sys.executable).with_name("etlportal")
DLT_ACTIONS = {"TRUNCATE": "replace", "DROP": "replace", "KEEP": "append", "MERGE": "merge", "REPLACE": "merge"}
SLING_MODES = {"TRUNCATE": "truncate", "DROP": "full-refresh", "KEEP": "snapshot", "MERGE": "incremental"}
SLING_MODES["REPLACE"] = "incremental"


@dataclass(frozen=True)
class Stop:
    """One case for one tool. `home` is a migrated one to copy, and nothing listens at the `dead_end`."""

    case: Case
    rows: int
    origin: Database
    file: Path | None
    database: Database | None
    folder: Path
    home: Path
    dead_end: str
    api: str
    sftp: OpenSSH | None
    cleanup: ExitStack

    @property
    def types(self) -> dict[str, str]:
        return {name: kind for name, (kind, _) in SHAPES[self.case.shape].columns.items()}

    @property
    def query(self) -> str:
        return f"SELECT * FROM {self.case.shape}"

    @property
    def target(self) -> str:
        if self.database:
            return self.database.url
        ending = self.case.target
        return f"sqlite:///{self.folder}/loaded.db" if ending == "sqlite" else f"{self.folder}/loaded.{ending}"

    @property
    def out(self) -> Path:
        return self.sftp.home / "out" if self.sftp else self.folder / "out"

    @property
    def suits_peers(self) -> bool:
        """They have no rejects, read no such dates, send to no API, and leave transforms to the database."""
        case = self.case
        return case.shape not in ("odd", "rejects") and case.target != "rest" and case.job.keys() <= {"key"}


def etlportal(stop: Stop) -> Command:
    case, mapping = stop.case, [{"column": name, "type": kind} for name, kind in stop.types.items()]
    job = {
        "name": "job",
        "source": "db",
        "query": stop.query,
        "target": "target",
        "table": "loaded",
        "mapping": mapping,
    }
    job["parameter_sets"] = [
        {"name": "all", "action": case.action, "error_limit": None if case.shape == "rejects" else 0}
    ]
    connections = [stop.origin.connection("db"), {"name": "target", "type": "sqlite", "file": "loaded.db"}]
    folders = [stop.folder / "out", *([stop.file.parent] if stop.file else [])]
    folders[0].mkdir()

    def place(name: str, folder: Path) -> dict[str, str]:
        return {"name": name} | (stop.sftp.connection(folder) if stop.sftp else {"type": "folder", "path": str(folder)})

    if case.source == "rest":
        connections.append({"name": "api", "type": "rest", "url": stop.api})
        paging = {"paging": "offset", "size_parameter": "limit", "page_size": 10_000}
        job |= {"source": "api", "query": "", "request": {"record_path": "data", **paging}}
    elif stop.file:
        connections.append(place("files", stop.file.parent))
        job |= {"source": "files", "query": "", "file": {"pattern": stop.file.name, "quiet_seconds": 0}}
        job["file"] |= {"record_path": "reading"} if case.source == "xml" else {}
    if stop.database:
        connections[1] = stop.database.connection("target")
    elif case.target == "rest":
        connections[1] = {"name": "target", "type": "rest", "url": stop.api}
        job |= {"table": "", "send": {"rows_per_request": 1000}, "parameter_sets": [{"name": "all", "action": "KEEP"}]}
    elif case.target != "sqlite":
        connections[1] = place("target", stop.out)
        job |= {"table": "", "output": {"name": f"loaded.{case.target}"}}
    connections.append({"name": "aside", "type": "sqlite", "file": "aside.db"})
    warm_up = {"name": "warm", "source": "db", "query": "SELECT 1 AS n", "target": "aside", "table": "warm"}
    project = {"format": 1, "project": {"slug": "tour"}, "connections": connections, "jobs": [job | case.job, warm_up]}
    project["plans"] = [{"name": "load", "steps": [{"job": "job"}]}, {"name": "warm", "steps": [{"job": "warm"}]}]
    (stop.folder / "project.json").write_text(json.dumps(project))
    environment = {
        "ETLPORTAL_HOME": str(shutil.copytree(stop.home, stop.folder / "home")),
        "PYTHONDONTWRITEBYTECODE": "",
    }
    environment["ETLPORTAL_PERMITTED_FOLDERS"] = ",".join(f"tour={each}" for each in folders)
    measure(Command([ETLPORTAL, "apply", "project.json"], stop.folder, environment))
    return Command([ETLPORTAL, "run", "tour", "load"], stop.folder, environment)


def worker(stop: Stop) -> Command:
    """Through the API of a running portal, whose one worker has run another plan."""
    environment = inherited() | etlportal(stop).environment | {"ETLPORTAL_WORKER_SLOTS": "1"}
    token = subprocess.check_output(
        [ETLPORTAL, "token", "tour", "--user", "robot", "--role", "analyst"],
        env=environment,
        text=True,
        stderr=subprocess.DEVNULL,
    )
    port = str(free_port())
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    portal = stop.cleanup.enter_context(
        subprocess.Popen([ETLPORTAL, "serve", "--port", port], env=environment, **quiet)
    )
    stop.cleanup.callback(portal.terminate)
    urllib3.request(
        "GET", f"http://{HOST}:{port}/accounts/login/", retries=urllib3.Retry(100, backoff_factor=0.1, backoff_max=0.3)
    )
    client = [sys.executable, "-I", "-S", Path(__file__).with_name("through_api.py"), port, token.strip()]
    measure(Command([*client, "warm"], stop.folder))
    return Command([*client, "load"], stop.folder)


def dlt(stop: Stop) -> Command | None:
    case = stop.case
    # Arrow's JSON reader cannot keep an object as text.
    if not stop.suits_peers or case.action not in DLT_ACTIONS or (case.shape, case.source) == ("deep", "jsonl"):
        return None
    # Its environment has no library for these.
    if case.over_sftp or "xlsx" in (case.source, case.target):
        return None
    arguments = [
        stop.api if case.source == "rest" else stop.file or stop.origin.url,
        stop.query,
        stop.target,
        json.dumps(stop.types),
        DLT_ACTIONS[case.action],
    ]
    script = Path(__file__).with_name("with_dlt.py")
    return Command([peers.python(), "-P", script, *arguments], stop.folder, peers.dlt_environment(stop.folder))


def sling(stop: Stop) -> Command | None:
    case = stop.case
    # For Parquet and SQLite it downloads more programs. It fails on our XML, and has no specification of our API.
    if (
        not stop.suits_peers
        or case.action not in SLING_MODES
        or {"parquet", "sqlite", "xml", "rest"} & {case.source, case.target}
    ):
        return None
    # So many take it minutes to write as a workbook, and it hangs on a JSON list of a million.
    if {"xlsx", "json"} & {case.source, case.target} and stop.rows > 100_000:
        return None
    [program] = peers.python("sling").parents[1].rglob("bin/sling-linux-*")
    program.chmod(0o755)
    environment = {
        "SLING_DISABLE_TELEMETRY": "true",
        "SLING_HOME_DIR": str(stop.folder),
        "SLING_LOADED_AT_COLUMN": "false",
    }
    # It would also look for a newer version.
    environment |= {"HTTPS_PROXY": stop.dead_end, "HTTP_PROXY": stop.dead_end, "NO_PROXY": "", "no_proxy": ""}
    environment["SOURCE"] = f"{stop.origin.url}?sslmode=disable"
    arguments = ["--src-conn", "SOURCE", "--src-stream", f"public.{case.shape}"]
    if stop.sftp:
        login = {"host": stop.sftp.host, "port": stop.sftp.port, "user": stop.sftp.user, "password": stop.sftp.password}
        environment["FILES"] = json.dumps({"type": "sftp", **login})
    if stop.file:
        place = (
            ["--src-conn", "FILES", "--src-stream", f"/{stop.file}"]
            if stop.sftp
            else ["--src-stream", f"file://{stop.file}"]
        )
        arguments = [*place, "--src-options", '{"flatten": 1}']
    if stop.database:
        is_postgres = case.target == "postgresql"
        environment["TARGET"] = (
            f"{stop.target}?sslmode=disable" if is_postgres else stop.target.replace("mysql:", "mariadb:")
        )
        arguments += [
            "--tgt-conn",
            "TARGET",
            "--tgt-object",
            f"{'public' if is_postgres else stop.database.name}.loaded",
        ]
        arguments += ["--mode", SLING_MODES[case.action], *["--primary-key", "id"] * ("key" in case.job)]
    elif stop.sftp:
        arguments += ["--tgt-conn", "FILES", "--tgt-object", f"/{stop.out}/loaded.{case.target}"]
    else:
        arguments += ["--tgt-object", f"file://{stop.target}"]
    return Command([program, "run", *arguments], stop.folder, environment)


TOOLS: dict[str, Callable[[Stop], Command | None]] = {
    "etlportal": etlportal,
    "worker": worker,
    "dlt": dlt,
    "sling": sling,
}

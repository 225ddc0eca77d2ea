"""Each tool's command for a case. A peer has none where it cannot do the same work."""

import json
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from benchmarks import peers
from benchmarks.loads.databases import Database
from benchmarks.measure import Command, measure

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
    origin: Database
    file: Path | None
    database: Database | None
    folder: Path
    home: Path
    dead_end: str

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
    def suits_peers(self) -> bool:
        """They have no rejects, read no such dates or workbooks, and leave transforms to the database."""
        case = self.case
        return (
            case.shape not in ("odd", "rejects")
            and "xlsx" not in (case.source, case.target)
            and case.job.keys() <= {"key"}
        )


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
    if stop.file:
        connections.append({"name": "files", "type": "folder", "path": str(stop.file.parent)})
        job |= {"source": "files", "query": "", "file": {"pattern": stop.file.name, "quiet_seconds": 0}}
    if stop.database:
        connections[1] = stop.database.connection("target")
    elif case.target != "sqlite":
        connections[1] = {"name": "target", "type": "folder", "path": str(folders[0])}
        job |= {"table": "", "output": {"name": f"loaded.{case.target}"}}
    project = {"format": 1, "project": {"slug": "tour"}, "connections": connections, "jobs": [job | case.job]}
    (stop.folder / "project.json").write_text(
        json.dumps(project | {"plans": [{"name": "load", "steps": [{"job": "job"}]}]})
    )
    environment = {
        "ETLPORTAL_HOME": str(shutil.copytree(stop.home, stop.folder / "home")),
        "PYTHONDONTWRITEBYTECODE": "",
    }
    environment["ETLPORTAL_PERMITTED_FOLDERS"] = ",".join(f"tour={each}" for each in folders)
    measure(Command([ETLPORTAL, "apply", "project.json"], stop.folder, environment))
    return Command([ETLPORTAL, "run", "tour", "load"], stop.folder, environment)


def dlt(stop: Stop) -> Command | None:
    case = stop.case
    # Arrow's JSON reader cannot keep an object as text.
    if not stop.suits_peers or case.action not in DLT_ACTIONS or (case.shape, case.source) == ("deep", "jsonl"):
        return None
    arguments = [
        stop.file or stop.origin.url,
        stop.query,
        stop.target,
        json.dumps(stop.types),
        DLT_ACTIONS[case.action],
    ]
    script = Path(__file__).with_name("with_dlt.py")
    return Command([peers.python(), "-P", script, *arguments], stop.folder, peers.dlt_environment(stop.folder))


def sling(stop: Stop) -> Command | None:
    case = stop.case
    # For Parquet and SQLite it downloads more programs.
    if not stop.suits_peers or case.action not in SLING_MODES or {"parquet", "sqlite"} & {case.source, case.target}:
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
    if stop.file:
        arguments = ["--src-stream", f"file://{stop.file}", "--src-options", '{"flatten": 1}']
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
    else:
        arguments += ["--tgt-object", f"file://{stop.target}"]
    return Command([program, "run", *arguments], stop.folder, environment)


TOOLS: dict[str, Callable[[Stop], Command | None]] = {"etlportal": etlportal, "dlt": dlt, "sling": sling}

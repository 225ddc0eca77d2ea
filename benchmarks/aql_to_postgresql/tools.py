"""How each tool is set up, untimed, and the command that is then timed."""

import compileall
import json
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks import peers
from benchmarks.measure import Command, measure
from tests.servers import PostgreSQL

from .dataset import Dataset
from .schema import COLUMNS, POSTGRESQL_TYPES, QUERY, TABLE

HERE = Path(__file__).parent


@dataclass(frozen=True)
class Setup:
    """What one tool gets for a first load and the reload after it."""

    dataset: Dataset
    source_url: str
    server: PostgreSQL
    database: str
    folder: Path

    @property
    def database_url(self) -> str:
        return self.server.url(self.database)


@dataclass(frozen=True)
class Tool:
    label: str
    prepare: Callable[[Setup], Command]
    uuid_type: str = "uuid"


def prepare_etlportal(setup: Setup) -> Command:
    server = setup.server
    project = {
        "format": 1,
        "project": {"slug": "benchmark", "name": "Benchmark", "time_zone": "Europe/Ljubljana"},
        "connections": [
            {"name": "cdr", "type": "openehr", "url": setup.source_url, "auth": "none"},
            {
                "name": "warehouse",
                "type": "postgresql",
                "url": f"jdbc:postgresql://{server.host}:{server.port}/{setup.database}",
                "username": server.user,
                "password": server.password,
            },
        ],
        "jobs": [
            {
                "name": "blood-pressure",
                "source": "cdr",
                "query": QUERY,
                "target": "warehouse",
                "table": TABLE,
                "mapping": [{"column": column.name, "type": column.type} for column in COLUMNS],
            }
        ],
        "plans": [{"name": "load", "steps": [{"job": "blood-pressure"}]}],
    }
    project_file = setup.folder / "project.json"
    project_file.write_text(json.dumps(project, indent=2))
    script = Path(sys.executable).with_name("etlportal")
    environment = {"ETLPORTAL_HOME": str(setup.folder / "home")}
    # As pip does when it installs a wheel, the peer's included.
    for package in ("etlportal", "projects", "connections", "jobs", "executions", "notifications"):
        compileall.compile_dir(HERE.parents[1] / package, quiet=1)
    measure(Command([script, "apply", project_file], setup.folder, environment))
    return Command([script, "run", "benchmark", "load", "--json"], setup.folder, environment)


def prepare_dlt(decoder: str, setup: Setup) -> Command:
    query = f"{QUERY} ORDER BY c/uid/value"
    return Command(
        [peers.python(), "-P", HERE / "load_with_dlt.py", setup.source_url, query, setup.database_url, TABLE, decoder],
        setup.folder,
        {"RUNTIME__DLTHUB_TELEMETRY": "false", "DLT_DATA_DIR": str(setup.folder / "state")},
    )


def prepare_copy(setup: Setup) -> Command:
    columns = ", ".join(f"{column.name} {POSTGRESQL_TYPES[column.type]}" for column in COLUMNS)
    arguments = [setup.database_url, TABLE, columns, setup.dataset.copy_file]
    return Command([sys.executable, "-P", HERE / "load_with_copy.py", *arguments], setup.folder)


TOOLS = {
    "etlportal": Tool("etlportal", prepare_etlportal),
    "dlt": Tool("Tuned dlt, msgspec", partial(prepare_dlt, "msgspec"), uuid_type="text"),
    "dlt-orjson": Tool("Tuned dlt, orjson", partial(prepare_dlt, "orjson"), uuid_type="text"),
    "copy": Tool("Bare binary COPY", prepare_copy),
}

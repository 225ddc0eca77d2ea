"""The database servers that a load reads or writes, each with its default settings."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import UTC
from typing import Any, ClassVar, Self

import MySQLdb.cursors
import psycopg

from tests import servers

from .dataset import Dataset
from .readings import readings
from .schema import COLUMNS, MARIADB_TYPES, POSTGRESQL_TYPES, TABLE
from .verify import verify_mariadb, verify_postgresql


class Database(ABC):
    """One database on a running server."""

    label: ClassVar[str]
    type: ClassVar[str]

    def __init__(self, server: Any) -> None:
        self.server = server
        self.name = server.create_database()
        self.url = server.url(self.name)

    @staticmethod
    @abstractmethod
    def start_server() -> AbstractContextManager: ...

    @classmethod
    @contextmanager
    def made_on(cls, server: Any) -> Iterator[Self]:
        database = cls(server)
        yield database
        # Or the server's housekeeping would work on its table during the next tool's run.
        database.drop()

    def connection(self, name: str) -> dict[str, str]:
        """For a project file."""
        return {"name": name, "type": self.type, "url": self.url}

    @abstractmethod
    def version(self) -> str: ...

    @abstractmethod
    def fill(self, dataset: Dataset) -> None:
        """To serve as a source."""

    @abstractmethod
    def settle(self) -> None:
        """Writes out now what would otherwise be written during a timed run."""

    @abstractmethod
    def spoil(self) -> None:
        """A reload that did nothing must not pass the check."""

    @abstractmethod
    def verify(self, dataset: Dataset, keeps_uuids: bool) -> None: ...

    @abstractmethod
    def drop(self) -> None: ...


class PostgreSQL(Database):
    label, type = "PostgreSQL", "postgresql"

    @staticmethod
    def start_server() -> AbstractContextManager:
        return servers.postgresql(durable=True)

    def _execute(self, *statements: str, url: str = "") -> Any:
        with psycopg.connect(url or self.url, autocommit=True) as connection:
            *_, last = map(connection.execute, statements)
            return last.fetchone() if last.description else None

    def version(self) -> str:
        return self._execute("SHOW server_version")[0].split()[0]

    def fill(self, dataset: Dataset) -> None:
        self._execute(f"CREATE TABLE {TABLE} ({', '.join(f'{c.name} {POSTGRESQL_TYPES[c.type]}' for c in COLUMNS)})")
        with (
            psycopg.connect(self.url) as connection,
            connection.cursor().copy(f"COPY {TABLE} FROM STDIN (FORMAT binary)") as copy,
            dataset.copy_file.open("rb") as file,
        ):
            while chunk := file.read(2**17):
                copy.write(chunk)
        self._execute(f"VACUUM (FREEZE, ANALYZE) {TABLE}")

    def settle(self) -> None:
        self._execute("CHECKPOINT")

    def spoil(self) -> None:
        self._execute(
            f"UPDATE {TABLE} SET comment = 'stale' WHERE ctid = (SELECT ctid FROM {TABLE} LIMIT 1)",
            # Now, so that autovacuum does not do it during the reload.
            f"VACUUM ANALYZE {TABLE}",
        )

    def verify(self, dataset: Dataset, keeps_uuids: bool) -> None:
        with psycopg.connect(self.url) as connection:
            verify_postgresql(
                connection, rows=dataset.rows, checksum=dataset.checksum, uuid_type="uuid" if keeps_uuids else "text"
            )

    def drop(self) -> None:
        self._execute(f"DROP DATABASE {self.name}", url=self.server.url("postgres"))


class MariaDB(Database):
    label, type = "MariaDB", "mysql"

    @staticmethod
    def start_server() -> AbstractContextManager:
        return servers.mariadb(durable=True)

    def _execute(self, statement: str) -> Any:
        with self.server.connect(self.name) as connection:
            cursor = connection.cursor()
            cursor.execute(statement)
            return cursor.fetchone()

    def version(self) -> str:
        return self._execute("SELECT VERSION()")[0].partition("-")[0]

    def fill(self, dataset: Dataset) -> None:
        self._execute(f"CREATE TABLE {TABLE} ({', '.join(f'{c.name} {MARIADB_TYPES[c.type]}' for c in COLUMNS)})")
        rows = (
            (str(each.ehr_id), each[1], each.start_time.astimezone(UTC), *each[3:]) for each in readings(dataset.rows)
        )
        with self.server.connect(self.name, init_command="SET time_zone = '+00:00'") as connection:
            connection.cursor().executemany(
                f"INSERT INTO {TABLE} VALUES ({', '.join(['%s'] * len(COLUMNS))})", list(rows)
            )

    def settle(self) -> None:
        if self._execute(f"SHOW TABLES LIKE '{TABLE}'"):
            self._execute(f"FLUSH TABLES {TABLE} FOR EXPORT")

    def spoil(self) -> None:
        self._execute(f"UPDATE {TABLE} SET comment = 'stale' LIMIT 1")

    def verify(self, dataset: Dataset, keeps_uuids: bool) -> None:
        with self.server.connect(self.name, cursorclass=MySQLdb.cursors.SSCursor) as connection:
            verify_mariadb(connection, rows=dataset.rows, checksum=dataset.checksum)

    def drop(self) -> None:
        self._execute(f"DROP DATABASE {self.name}")

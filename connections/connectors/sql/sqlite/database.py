"""A SQLite file. Times, UUIDs and decimals are stored as text, which keeps every digit."""

import os
import re
import sqlite3
import time
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import pyarrow as pa

from connections.connectors.base.batch import as_text
from connections.connectors.base.control import Control
from connections.connectors.base.errors import StepError, TransientError
from connections.connectors.base.names import RESERVED_PREFIX, TableName
from connections.connectors.base.types import ColumnType, Kind
from connections.connectors.sql.database import Database, RowsRefused, StoredColumn, StoredTable
from connections.connectors.sql.sqlite.options import SqliteConnection
from connections.connectors.sql.target import SqlTarget

LOCK_SECONDS = 600

_NATIVE_KINDS = {Kind.STRING, Kind.INTEGER, Kind.DOUBLE, Kind.BOOLEAN, Kind.BINARY}
_REFUSALS = {
    "SQLITE_CONSTRAINT_CHECK": "breaks a check constraint",
    "SQLITE_CONSTRAINT_FOREIGNKEY": "breaks a foreign key",
    "SQLITE_CONSTRAINT_NOTNULL": "is empty, but the table requires a value",
    "SQLITE_CONSTRAINT_PRIMARYKEY": "repeats a value of the primary key",
    "SQLITE_CONSTRAINT_TRIGGER": "was refused by a trigger",
    "SQLITE_CONSTRAINT_UNIQUE": "repeats a value under a unique constraint",
}
_CASCADES = """
    SELECT DISTINCT m.name FROM sqlite_master m, pragma_foreign_key_list(m.name) k
    WHERE m.type = 'table' AND k."table" = {} COLLATE NOCASE AND k.on_delete NOT IN ('NO ACTION', 'RESTRICT')
"""


class _Busy(TransientError):
    pass


class Sqlite(Database):
    # A writer holds the whole file.
    writes_unseen = False
    # TEXT in a type's name keeps SQLite from turning digits into a float.
    type_names = {
        Kind.STRING: "TEXT",
        Kind.INTEGER: "BIGINT",
        Kind.DECIMAL: "DECIMAL_TEXT",
        Kind.DOUBLE: "DOUBLE",
        Kind.BOOLEAN: "BOOLEAN",
        Kind.DATE: "DATE",
        Kind.TIME: "TIME",
        Kind.TIMESTAMP: "TIMESTAMPTZ",
        Kind.LOCAL_TIMESTAMP: "DATETIME",
        Kind.UUID: "UUID",
        Kind.JSON: "JSON_TEXT",
        Kind.BINARY: "BLOB",
    }

    def __init__(self, name: str, path: Path, control: Control, writing: bool) -> None:
        self._who = f'The database of "{name}"'
        self._control = control
        self._orphans: int | None = None
        try:
            if writing:
                path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            # Merely looking must not make the file.
            place = path if writing or path.exists() else ":memory:"
            self._connection = sqlite3.connect(place, timeout=0.1, isolation_level=None)
        except (OSError, sqlite3.Error) as error:
            raise StepError(f"{self._who} could not be opened.", detail=str(error)) from None
        if writing:
            self.query("PRAGMA journal_mode = WAL")
            self.execute("PRAGMA foreign_keys = ON")

    def close(self) -> None:
        self._connection.close()

    def fold(self, name: str) -> str:
        return name.encode().lower().decode()

    def locate(self, table: TableName) -> TableName:
        return table

    def exists(self, table: TableName) -> bool:
        return bool(self._relation_kind(table))

    def _relation_kind(self, table: TableName) -> list[tuple]:
        sql = "SELECT type FROM sqlite_master WHERE name = {} COLLATE NOCASE AND type <> 'trigger'"
        return self.query(sql, table.name)

    def describe(self, table: TableName) -> StoredTable | None:
        found = self._relation_kind(table)
        if not found:
            return None
        if found != [("table",)]:
            raise StepError(f'"{table}" is not a plain table (it may be a view). Choose another name.')
        sql = 'SELECT name, type, "notnull", dflt_value IS NOT NULL, pk FROM pragma_table_info({})'
        columns = {
            self.fold(name): StoredColumn(
                name,
                declared,
                self._column_type(declared.upper()),
                # SQLite would fill in a row number for a null here.
                required=bool(required or (in_key and declared.upper() == "INTEGER")),
                has_default=bool(has_default or (in_key and declared.upper() == "INTEGER")),
            )
            for name, declared, required, has_default, in_key in self.query(sql, table.name)
        }
        return StoredTable(columns, self._mark_of(table), [name for (name,) in self.query(_CASCADES, table.name)])

    def mark(self, table: TableName) -> None:
        # A trigger that never fires, and is dropped with its table.
        if not self._mark_of(table):
            sql = "CREATE TRIGGER {name} AFTER UPDATE ON {table} WHEN 0 BEGIN SELECT 1; END"
            self.execute(sql, name=RESERVED_PREFIX + uuid.uuid4().hex, table=self.qualify(table))

    def _mark_of(self, table: TableName) -> str:
        sql = "SELECT min(name) FROM sqlite_master WHERE tbl_name = {} COLLATE NOCASE AND name GLOB {} AND type = {}"
        return self.query(sql, table.name, f"{RESERVED_PREFIX}*", "trigger")[0][0] or ""

    def _column_type(self, declared: str) -> ColumnType:
        """Our own names first, then SQLite's rules for what a column does to a value."""
        name, sizes = declared.partition("(")[0].strip(), [int(size) for size in re.findall(r"\d+", declared)]
        kinds = {sql: kind for kind, sql in self.type_names.items()}
        kind = (kinds | {"TIMESTAMP": Kind.LOCAL_TIMESTAMP, "BOOL": Kind.BOOLEAN}).get(name)
        if kind is Kind.DECIMAL and len(sizes) == 2:
            return ColumnType(kind, precision=sizes[0], scale=sizes[1])
        if kind:
            return ColumnType(kind)
        if "INT" in name:
            return ColumnType(Kind.INTEGER)
        if not name or re.search("CHAR|CLOB|TEXT", name):
            return ColumnType(Kind.STRING, length=sizes[0] if sizes else None)
        return ColumnType(Kind.DOUBLE)

    def insert(self, table: TableName, encoded: pa.Table, columns: list[StoredColumn]) -> int:
        names = [column.name for column in columns]
        # OR ABORT overrides a constraint's own REPLACE or IGNORE, which would lose a row in silence.
        sql = (
            f"INSERT OR ABORT INTO {self.qualify(table)} ({', '.join(map(self.quote, names))}) "
            f"VALUES ({', '.join('?' * len(names))})"
        )
        rows = zip(*map(_bindable, encoded.columns, columns), strict=True)
        with self._statement(names):
            inserted = self._connection.executemany(sql, rows).rowcount
        if self._orphans is not None and self._count_orphans(table) > self._orphans:
            cause = _REFUSALS["SQLITE_CONSTRAINT_FOREIGNKEY"]
            raise RowsRefused(f"A row {cause}.", cause=cause, column=None, detail="")
        return inserted

    def check_each_row_at_once(self, table: TableName) -> None:
        # SQLite cannot make a deferred foreign key immediate, so the rows that break one are counted.
        sql = "SELECT 1 FROM sqlite_master WHERE name = {} COLLATE NOCASE AND sql LIKE '%DEFERRED%'"
        self._orphans = self._count_orphans(table) if self.query(sql, table.name) else None

    def _count_orphans(self, table: TableName) -> int:
        return int(self.query("SELECT COUNT(*) FROM pragma_foreign_key_check({})", table.name)[0][0])

    def read(
        self, table: TableName, columns: list[StoredColumn], zone: str, offset: int, limit: int | None
    ) -> Iterator[tuple]:
        cells = ", ".join(self.quote(column.name) for column in columns)
        sql = f"SELECT {cells} FROM {self.qualify(table)} LIMIT ? OFFSET ?"
        with self._statement():
            for row in self._connection.execute(sql, (-1 if limit is None else limit, offset)):
                yield tuple(
                    cell.hex() if isinstance(cell, bytes) else cell if cell is None else str(cell) for cell in row
                )

    def _begin(self) -> None:
        self.execute("BEGIN IMMEDIATE")

    def _rollback(self) -> None:
        with suppress(sqlite3.Error):
            self._connection.rollback()

    def _marker(self, number: int) -> str:
        return f"?{number}"

    def _run(self, sql: str, values: tuple, fetch: bool) -> tuple[list[tuple], int]:
        deadline = time.monotonic() + LOCK_SECONDS
        while True:
            try:
                with self._statement():
                    cursor = self._connection.execute(sql, values)
                    return cursor.fetchall(), cursor.rowcount
            except _Busy:
                if time.monotonic() > deadline:
                    raise
                self._control.sleep(0.02)

    @contextmanager
    def _statement(self, columns: Sequence[str] = ()) -> Iterator[None]:
        with self._control.interruptible(self._connection.interrupt):
            try:
                yield
            except sqlite3.Error as error:
                raise self._translate(error, columns) from None

    def _translate(self, error: sqlite3.Error, columns: Sequence[str]) -> StepError:
        code, detail = getattr(error, "sqlite_errorname", "SQLITE_ERROR"), str(error)
        message = f"{self._who} refused a statement ({code})."
        if code.startswith("SQLITE_BUSY"):
            return _Busy(f"{self._who} is locked by another writer.")
        if code == "SQLITE_NOTADB":
            return StepError(f"{self._who} is a file that SQLite cannot read.", stage="address")
        if code.startswith(("SQLITE_FULL", "SQLITE_IOERR")):
            return TransientError(f"{self._who} could not be written. The disk may be full.", detail=detail)
        if not isinstance(error, sqlite3.IntegrityError):
            return StepError(message, detail=detail)
        if detail.startswith("FOREIGN KEY"):
            code = "SQLITE_CONSTRAINT_FOREIGNKEY"
            message = f"{self._who} refused, because rows of another table still refer to these rows."
        column = next((name for name in columns if detail.endswith(f".{name}") and "," not in detail), None)
        return RowsRefused(message, cause=_REFUSALS.get(code, "breaks a constraint"), column=column, detail=detail)


def _bindable(values: pa.ChunkedArray, column: StoredColumn) -> Iterable[Any]:
    assert column.type is not None
    kind = column.type.kind
    plain: list[Any] = (values if kind in _NATIVE_KINDS else as_text(values.combine_chunks(), kind)).to_pylist()
    return plain


class SqliteTarget(SqlTarget):
    database_class = Sqlite

    @classmethod
    def probe(cls, connection: SqliteConnection, folder: Path, control: Control) -> str:
        who, path = f'The database of "{connection.name}"', connection.path_in(folder)
        # SQLite also makes its journal beside the file.
        nearest = next(parent for parent in path.parents if os.path.exists(parent))
        exists = os.path.exists(path)
        if not os.access(nearest, os.W_OK | os.X_OK) or (exists and not os.access(path, os.R_OK | os.W_OK)):
            raise StepError(f"{who} is in a file or folder that the portal may not write.", stage="permission")
        with closing(Sqlite(connection.name, path, control, writing=False)) as database:
            database.query("SELECT COUNT(*) FROM sqlite_master")
        return f"{who} can be written." if exists else f"{who} will be made by its first load."

    def connect(self, writing: bool) -> Database:
        return Sqlite(self.connection.name, self.connection.path_in(self.folder), self.control, writing)

"""PostgreSQL through psycopg, with rows written by binary COPY."""

import os
import socket
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import psycopg
import pyarrow as pa

from connections.connectors.base.control import Control, stoppable
from connections.connectors.base.errors import StepError
from connections.connectors.base.names import TableName
from connections.connectors.base.types import Kind
from connections.connectors.sql.database import Database, RowsRefused, StoredColumn, StoredTable
from connections.connectors.sql.postgresql import binary_copy, catalogue
from connections.connectors.sql.postgresql.connecting import connect
from connections.connectors.sql.postgresql.errors import statement_error
from connections.connectors.sql.postgresql.options import PostgresConnection
from connections.connectors.sql.postgresql.url import parse_url
from connections.connectors.sql.target import SqlTarget

# While a load waits to change a table's columns, new readers queue behind it.
TABLE_LOCK_SECONDS = 60

_MAY_CREATE = """
    SELECT coalesce(
        (SELECT has_schema_privilege(oid, 'CREATE') AND has_schema_privilege(oid, 'USAGE')
         FROM pg_namespace WHERE nspname::text = {}),
        has_database_privilege(current_database(), 'CREATE')
    ), current_setting('transaction_read_only') = 'on'
"""


class Postgres(Database):
    writes_unseen = True
    type_names = {
        Kind.STRING: "text",
        Kind.INTEGER: "bigint",
        Kind.DECIMAL: "numeric",
        Kind.DOUBLE: "double precision",
        Kind.BOOLEAN: "boolean",
        Kind.DATE: "date",
        Kind.TIME: "time",
        Kind.TIMESTAMP: "timestamptz",
        Kind.LOCAL_TIMESTAMP: "timestamp",
        Kind.UUID: "uuid",
        Kind.JSON: "jsonb",
        Kind.BINARY: "bytea",
    }

    def __init__(self, connection: PostgresConnection, control: Control, session_name: str) -> None:
        self._who = f'The database of "{connection.name}"'
        self._control = control
        self._session_name = session_name
        self._schema_path = parse_url(connection.url).schema_path
        control.check()
        self._connection = stoppable(lambda: connect(connection, session_name, self._who), control)

    def close(self) -> None:
        self._connection.close()

    def probe(self, work_schema: str) -> str:
        schema = self.locate(TableName(work_schema or None, "")).schema
        [(may_create, is_read_only)] = self.query(_MAY_CREATE, schema)
        if is_read_only:
            raise StepError(f"{self._who} is read-only.", stage="permission")
        # Only a name from the connection's own options is shown.
        place = f'the schema "{work_schema}"' if work_schema else "the default schema"
        if not may_create:
            raise StepError(
                f"{self._who} does not let this user create tables in {place}. "
                "Grant USAGE and CREATE on it, or set work_schema to a schema where the user has them.",
                stage="permission",
            )
        return f"{self._who} accepted the login, and lets this user create tables in {place}."

    def locate(self, table: TableName) -> TableName:
        self.execute(f"SET lock_timeout = '{TABLE_LOCK_SECONDS}s'")
        if self._schema_path:
            self.query("SELECT set_config('search_path', {}, false)", self._schema_path)
        schema = table.schema or self.query("SELECT current_schema()::text")[0][0]
        if schema is None:
            raise StepError(
                f"{self._who} has no default schema for this user. Write the table as schema.table.", stage="permission"
            )
        return TableName(schema, table.name)

    def exists(self, table: TableName) -> bool:
        return bool(self.query(catalogue.RELATION, table.schema, table.name))

    def describe(self, table: TableName) -> StoredTable | None:
        return catalogue.describe(self, table)

    def own_rows(self, table: TableName) -> str:
        is_partitioned = any(kind == "p" for _, kind in self.query(catalogue.RELATION, table.schema, table.name))
        return ("" if is_partitioned else "ONLY ") + self.qualify(table)

    def create_table(self, table: TableName, columns: str) -> None:
        if not self.query("SELECT 1 FROM pg_namespace WHERE nspname::text = {}", table.schema):
            with suppress(RowsRefused):  # another load has just made it
                self.execute("CREATE SCHEMA IF NOT EXISTS {schema}", schema=self.quote(table.schema or ""))
        super().create_table(table, columns)

    def hold(self, table: TableName) -> None:
        # The ledger's row does not serve where two connections keep their ledgers in different schemas.
        self.execute("SELECT pg_advisory_xact_lock(hashtext('etlportal'), hashtext({}))", self.qualify(table))
        self.execute(f"SET LOCAL lock_timeout = '{TABLE_LOCK_SECONDS}s'")
        if self.exists(table):
            self.execute("LOCK TABLE {table} IN ROW EXCLUSIVE MODE", table=self.qualify(table))

    def check_each_row_at_once(self, table: TableName) -> None:
        sql = "SELECT conname::text FROM pg_constraint WHERE conrelid = {}::text::regclass AND condeferred"
        for (name,) in self.query(sql, self.qualify(table)):
            self.execute("SET CONSTRAINTS {name} IMMEDIATE", name=self.qualify(TableName(table.schema, name)))

    def end_other_sessions(self) -> None:
        self.query(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
            "WHERE application_name = {} AND usename = session_user AND pid <> pg_backend_pid()",
            self._session_name,
        )

    def encode(self, data: pa.Table, columns: list[StoredColumn]) -> list[bytes | memoryview]:
        is_jsonb = [column.base == "jsonb" for column in columns]
        rows = (binary_copy.encode_rows(batch, is_jsonb) for batch in data.to_batches())
        return [binary_copy.HEADER, *rows, binary_copy.TRAILER]

    def insert(self, table: TableName, encoded: list[bytes | memoryview], columns: list[StoredColumn]) -> int:
        names = [column.name for column in columns]
        sql = f"COPY {self.qualify(table)} ({', '.join(map(self.quote, names))}) FROM STDIN (FORMAT binary)"
        with self._cursor(names) as cursor:
            with cursor.copy(sql) as copy:
                for part in encoded:
                    copy.write(part)
            return cursor.rowcount

    def read(
        self, table: TableName, columns: list[StoredColumn], zone: str, offset: int, limit: int | None
    ) -> Iterator[tuple]:
        # By default a scan may begin anywhere, and pages would overlap.
        self.execute("BEGIN READ ONLY; SET LOCAL synchronize_seqscans = off; SET LOCAL datestyle = ISO")
        self.query("SELECT set_config('timezone', {}, true), set_config('extra_float_digits', '3', true)", zone)
        cells = ", ".join(f"{self.quote(column.name)}::text" for column in columns)
        sql = "DECLARE read_back NO SCROLL CURSOR FOR SELECT {cells} FROM {table} LIMIT {} OFFSET {}"
        self.execute(sql, limit, offset, cells=cells, table=self.own_rows(table))
        while rows := self.query("FETCH 2000 FROM read_back"):
            yield from rows

    def _begin(self) -> None:
        # A stricter default would hide what the load that held the lock before has written.
        self.execute("BEGIN ISOLATION LEVEL READ COMMITTED")
        # A policy must give an error, not hide rows from the DELETE.
        self.execute("SET LOCAL row_security = off")
        # Until `hold`, the only wait is for other loads of the table, which may take long.
        self.execute("SET LOCAL lock_timeout = 0")

    def _rollback(self) -> None:
        with suppress(psycopg.Error):
            self._connection.rollback()

    def _marker(self, number: int) -> str:
        return f"${number}"

    def _run(self, sql: str, values: tuple, fetch: bool) -> tuple[list[tuple], int]:
        with self._cursor() as cursor:
            cursor.execute(sql, values or None)
            return cursor.fetchall() if fetch else [], cursor.rowcount

    @contextmanager
    def _cursor(self, columns: Sequence[str] = ()) -> Iterator[psycopg.Cursor]:
        with self._control.interruptible(self._cancel):
            try:
                with self._connection.cursor() as cursor:
                    yield cursor
            except psycopg.Error as error:
                raise statement_error(error, self._who, columns) from None

    def _cancel(self) -> None:
        with suppress(psycopg.Error):
            self._connection.cancel_safe(timeout=0.5)
        # A server that is frozen or cut off would never answer the cancel.
        with suppress(psycopg.Error, OSError), socket.socket(fileno=os.dup(self._connection.fileno())) as line:
            line.shutdown(socket.SHUT_RDWR)


class PostgresTarget(SqlTarget):
    database_class = Postgres

    @classmethod
    def probe(cls, connection: PostgresConnection, folder: Path, control: Control) -> str:
        with closing(Postgres(connection, control, "etlportal test")) as database:
            return database.probe(connection.work_schema)

    def connect(self, writing: bool) -> Database:
        return Postgres(self.connection, self.control, f"etlportal {self.load.id}")

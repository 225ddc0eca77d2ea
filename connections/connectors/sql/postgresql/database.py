"""PostgreSQL through ADBC, which writes Arrow columns as binary COPY."""

import os
import ssl
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import adbc_driver_manager as adbc
import adbc_driver_postgresql
import pyarrow as pa
import pyarrow.compute as pc

from connections.connectors.base.control import Control
from connections.connectors.base.errors import StepError
from connections.connectors.base.names import TableName
from connections.connectors.base.types import Kind
from connections.connectors.sql.database import Database, RowsRefused, StoredColumn, StoredTable
from connections.connectors.sql.postgresql import catalogue
from connections.connectors.sql.postgresql.errors import connecting_error, statement_error
from connections.connectors.sql.postgresql.options import PostgresConnection
from connections.connectors.sql.postgresql.url import parse_url
from connections.connectors.sql.target import SqlTarget

# While a load waits to change a table's columns, new readers queue behind it.
TABLE_LOCK_SECONDS = 60

_JSONB_VERSION = "\x01"
_ROWS_PER_SEND = 4096


class PostgresTarget(SqlTarget):
    def connect(self, writing: bool) -> Database:
        return Postgres(self.connection, self.control, f"etlportal {self.load.id}")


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
        with ExitStack() as handles:
            try:
                database = handles.enter_context(adbc_driver_postgresql.connect(_conninfo(connection, session_name)))
                self._connection = handles.enter_context(adbc.AdbcConnection(database))
            except adbc.Error as error:
                raise connecting_error(error, self._who) from None
            self._handles = handles.pop_all()

    def close(self) -> None:
        self._handles.close()

    def locate(self, table: TableName) -> TableName:
        if self._schema_path:
            self.query("SELECT set_config('search_path', {}, false)", self._schema_path)
        schema = table.schema or self.query("SELECT current_schema()::text")[0][0]
        if schema is None:
            raise StepError(f"{self._who} has no default schema for this user. Write the table as schema.table.")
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
        self.execute("SELECT pg_advisory_xact_lock(hashtext('etlportal'), hashtext({}))::text", self.qualify(table))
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

    def insert(self, table: TableName, data: pa.Table, columns: list[StoredColumn]) -> int:
        arrays = [
            pc.binary_join_element_wise(_JSONB_VERSION, values, "") if column.base == "jsonb" else values
            for values, column in zip(data.columns, columns, strict=True)
        ]
        rows = pa.table(arrays, names=[column.name for column in columns])
        options = adbc.StatementOptions
        with self._statement(rows.column_names) as statement:
            statement.set_options(
                **{
                    options.INGEST_TARGET_TABLE.value: table.name,
                    options.INGEST_TARGET_DB_SCHEMA.value: table.schema,
                    options.INGEST_MODE.value: adbc.INGEST_OPTION_MODE_APPEND,
                }
            )
            # In small pieces, so that the server stores one while the next is encoded.
            statement.bind_stream(rows.to_reader(_ROWS_PER_SEND))
            return statement.execute_update()

    def _begin(self) -> None:
        # A stricter default would hide what the load that held the lock before has written.
        self.execute("BEGIN ISOLATION LEVEL READ COMMITTED")
        # A policy must give an error, not hide rows from the DELETE.
        self.execute("SET LOCAL row_security = off")

    def _rollback(self) -> None:
        with suppress(adbc.Error), adbc.AdbcStatement(self._connection) as statement:
            statement.set_sql_query("ROLLBACK")
            statement.execute_update()

    def _marker(self, number: int) -> str:
        return f"${number}"

    def _run(self, sql: str, values: tuple, fetch: bool) -> tuple[list[tuple], int]:
        with self._statement() as statement:
            statement.set_options(**{adbc_driver_postgresql.StatementOptions.USE_COPY.value: "false"})
            statement.set_sql_query(sql)
            if values:
                statement.bind(pa.record_batch({str(n): [value] for n, value in enumerate(values)}))
            if not fetch:
                return [], statement.execute_update()
            stream, _ = statement.execute_query()
            found = pa.RecordBatchReader.from_stream(stream).read_all()
            return list(zip(*(column.to_pylist() for column in found.columns), strict=True)), 0

    @contextmanager
    def _statement(self, columns: Sequence[str] = ()) -> Iterator[Any]:
        with adbc.AdbcStatement(self._connection) as statement, self._control.interruptible(self._cancel):
            try:
                yield statement
            except adbc.Error as error:
                raise statement_error(error, self._who, columns) from None

    def _cancel(self) -> None:
        with suppress(adbc.Error):
            self._connection.cancel()


def _conninfo(connection: PostgresConnection, session_name: str) -> str:
    settings = {"connect_timeout": "15", **parse_url(connection.url).settings}
    settings |= {
        "user": connection.username or settings["user"],
        "password": connection.secret("password"),
        "application_name": session_name,
        "client_encoding": "UTF8",
        "keepalives_idle": "60",
        # The worker's own password file, certificate and Kerberos ticket are not the project's.
        "passfile": os.path.join(os.devnull, "none"),
        "sslcertmode": "disable",
        "gssencmode": "disable",
        "require_auth": "none,password,md5,scram-sha-256",
    }
    if settings["sslmode"].startswith("verify"):
        settings["sslrootcert"] = ssl.get_default_verify_paths().cafile or "system"
    escaped = {name: value.replace("\\", "\\\\").replace("'", "\\'") for name, value in settings.items()}
    return " ".join(f"{name}='{value}'" for name, value in escaped.items())

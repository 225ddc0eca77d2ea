"""MySQL and MariaDB through mysqlclient."""

import hashlib
import os
import secrets
import socket
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import MySQLdb
import pyarrow as pa
import pyarrow.compute as pc

from connections.connectors.base.control import Control, stoppable
from connections.connectors.base.errors import StepError, TransientError
from connections.connectors.base.names import TableName
from connections.connectors.base.procedure import Outcome, Plain, Routine
from connections.connectors.base.source import Values
from connections.connectors.base.target import TargetColumn
from connections.connectors.base.types import Kind
from connections.connectors.sql import database
from connections.connectors.sql.database import Database, RowsRefused
from connections.connectors.sql.mysql import catalogue, reading, routines, rows, types
from connections.connectors.sql.mysql.connecting import connect
from connections.connectors.sql.mysql.errors import CHANGED_VALUES, statement_error
from connections.connectors.sql.mysql.grants import Grants
from connections.connectors.sql.mysql.options import LEXICON, MySqlConnection
from connections.connectors.sql.mysql.url import parse_url
from connections.connectors.sql.query import Select
from connections.connectors.sql.results import Result, as_words
from connections.connectors.sql.stage import STAGE_NAME, Stage
from connections.connectors.sql.stored import Right, StoredColumn, StoredTable
from connections.connectors.sql.target import SqlTarget

_A_YEAR = 31_536_000
_STATEMENT_BYTES = 2**20
_SESSIONS_OF_A_LOAD = 4
_INDEX_CHARACTERS = 750
_PREFIX_CHARACTERS = 191
_SESSION = f"""
    SET sql_mode = 'STRICT_ALL_TABLES,NO_ZERO_DATE,NO_ZERO_IN_DATE,NO_AUTO_VALUE_ON_ZERO,NO_ENGINE_SUBSTITUTION',
        time_zone = '+00:00', lock_wait_timeout = {{}}, wait_timeout = 2000000, net_write_timeout = {_A_YEAR},
        foreign_key_checks = 1, unique_checks = 1, sql_safe_updates = 0, sql_notes = 1, sql_quote_show_create = 1,
        sql_select_limit = 18446744073709551615, group_concat_max_len = 1073741824, completion_type = 0,
        max_error_count = 65535
"""


class _Stage(Stage):
    update_sql = "UPDATE {stage} s STRAIGHT_JOIN {table} t ON {match} SET {assignments}"
    delete_sql = "DELETE t FROM {stage} s STRAIGHT_JOIN {table} t ON {match}"
    assignment_sql = "t.{name} = s.{name}"


class MySql(Database):
    type_names = types.TYPE_NAMES
    writes_unseen = True
    transactional_ddl = False
    index_characters = _INDEX_CHARACTERS
    joins_need_index = True
    now_sql = "UTC_TIMESTAMP(6)"
    utc_text_sql = "CAST(UTC_TIMESTAMP() AS CHAR)"

    def __init__(
        self, connection: MySqlConnection, folder: Path, control: Control, session_name: str, writing: bool
    ) -> None:
        super().__init__(connection, folder, control, session_name, writing)
        self._definition = connection
        self._call_id: str | None = None
        self._is_busy = self._is_cancelled = False
        self.connection = stoppable(lambda: connect(connection, self.who), control)
        # A copy of its own, so that a late cancel cannot hit whatever has got the driver's number since.
        self._socket = socket.socket(fileno=os.dup(self.connection.fileno()))
        self._number = self.connection.thread_id()
        try:
            [(self._own_mode, self._packet_bytes, self._folds_tables)] = self.query(
                "SELECT @@sql_mode, @@max_allowed_packet, @@lower_case_table_names"
            )
            self.execute(_SESSION, database.TABLE_LOCK_SECONDS)
            self.execute("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")
            # A session has no name that others can see, but a lock that it holds has.
            if writing:
                any(self._take_lock(name, 0) for name in self._session_locks)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._socket.close()
        with suppress(MySQLdb.Error):
            self.connection.close()

    def cancel(self) -> None:
        was_cancelled, self._is_cancelled = self._is_cancelled, True
        # A server that is frozen or cut off would never answer the KILL.
        was_busy = self._is_busy
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        if was_busy and not was_cancelled:
            with suppress(StepError, MySQLdb.Error), closing(connect(self._definition, self.who, seconds=1)) as other:
                other.query(f"KILL {self._number}")

    @property
    def _session_locks(self) -> list[str]:
        return [f"{self.session_name} {number}" for number in range(_SESSIONS_OF_A_LOAD)]

    def _take_lock(self, name: str, seconds: int) -> bool:
        try:
            return self.query("SELECT GET_LOCK({}, {})", name, seconds) == [(1,)]
        except TransientError:
            raise
        except StepError:  # a Galera cluster has none
            return False

    def end_other_sessions(self) -> None:
        for name in self._session_locks:
            with suppress(StepError):  # it has just ended
                [(number,)] = self.query("SELECT IS_USED_LOCK({})", name)
                if number not in (None, self._number):
                    self.execute(f"KILL {number:d}")

    @classmethod
    def quote(cls, name: str) -> str:
        return "`" + name.replace("`", "``") + "`"

    def fold(self, name: str) -> str:
        return name.lower()

    def table_key(self, table: TableName) -> str:
        return self.qualify(table).lower() if self._folds_tables else self.qualify(table)

    @classmethod
    def type_sql(cls, column: TargetColumn) -> str:
        return types.type_sql(column)

    @classmethod
    def column_sql(cls, column: TargetColumn, in_new_table: bool) -> str:
        return super().column_sql(column, in_new_table) + types.comment_sql(column.type.kind, column.comment)

    @classmethod
    def needs_length(cls, column: TargetColumn) -> bool:
        return column.in_key

    def exactly(self, text: str) -> str:
        return f"CAST(CONVERT({text} USING utf8mb4) AS BINARY)"

    def _fill(self, template: str, values: tuple, pieces: dict[str, str]) -> str:
        """The protocol has no other way to send a value with a plain statement."""
        return template.format(*map(_literal, values), **pieces)

    def _run(self, sql: str, values: tuple, fetch: bool) -> tuple[list[tuple], int]:
        with self.statement():
            self.connection.query(sql.encode())
            result = self.connection.store_result()
            return list(result.fetch_row(0)) if result else [], self.connection.affected_rows()

    @contextmanager
    def statement(self, columns: Sequence[str] = ()) -> Iterator[None]:
        with self.control.interruptible(self.cancel):
            self._is_busy = True
            try:
                yield
            except MySQLdb.Error as error:
                raise statement_error(error.args[0], str(error.args[-1]), self.who, columns) from None
            except UnicodeDecodeError:
                raise StepError(f"{self.who} sent text that is not valid UTF-8.") from None
            finally:
                self._is_busy = False

    def warnings(self) -> list[tuple[int, str]]:
        """Of the last statement."""
        return (
            [(number, text) for _, number, text in self.query("SHOW WARNINGS")]
            if self.connection.warning_count()
            else []
        )

    def begin(self) -> None:
        self.execute(f"SET innodb_lock_wait_timeout = {_A_YEAR}")
        self.execute("START TRANSACTION")

    def commit(self) -> None:
        for sql in self._ending("COMMIT", " ONE PHASE"):
            self.execute("{sql}", sql=sql)

    def rollback(self) -> None:
        for sql in self._ending("ROLLBACK"):
            with suppress(MySQLdb.Error):
                self.connection.query(sql)
                # Its one warning is that a table has no transactions.
                self.has_rolled_back_in_part |= bool(self.connection.warning_count())

    def _ending(self, verb: str, manner: str = "") -> list[str]:
        return [f"XA END {self._call_id}", f"XA {verb} {self._call_id}{manner}"] if self._call_id else [verb]

    def default_schema(self) -> str | None:
        return parse_url(self._definition.url).parts.database

    def exists(self, table: TableName) -> bool:
        return self.identity(table) is not None

    def identity(self, table: TableName) -> str | None:
        return catalogue.identity(self, table)

    def describe(self, table: TableName) -> StoredTable | None:
        return catalogue.describe(self, table)

    @cached_property
    def grants(self) -> Grants:
        return Grants(line for (line,) in self.query("SHOW GRANTS"))

    def lacking(self, table: TableName, rights: Collection[Right]) -> list[str]:
        if self.query("SELECT @@read_only") not in ([(0,)], [("OFF",)]):
            raise StepError(f"{self.who} is read-only.", stage="permission")
        return self.grants.lacking(table, rights)

    def create_table(self, table: TableName, columns: str) -> None:
        if not self.query("SELECT 1 FROM information_schema.schemata WHERE schema_name = {}", table.schema):
            self.execute("CREATE DATABASE IF NOT EXISTS {schema}", schema=self.quote(table.schema or ""))
        sql = "CREATE TABLE {table} ({columns}) ENGINE = InnoDB ROW_FORMAT = DYNAMIC COMMENT = {}"
        self.execute(sql, _new_mark(), table=self.qualify(table), columns=columns)

    def mark(self, table: TableName) -> None:
        if not self.identity(table):
            [(_, _, comment)] = self.query(catalogue.TABLE, table.schema, table.name)
            try:
                self.execute(
                    "ALTER TABLE {table} COMMENT = {}", f"{comment} {_new_mark()}".strip(), table=self.qualify(table)
                )
            except StepError as error:
                if error.stage != "permission":
                    raise

    def rename_tables(self, renamings: Sequence[tuple[TableName, TableName]]) -> None:
        pairs = ", ".join(f"{self.qualify(old)} TO {self.qualify(new)}" for old, new in renamings)
        self.execute("RENAME TABLE {pairs}", pairs=pairs)

    def _indexed(self, columns: Sequence[StoredColumn]) -> str:
        """Of a text that is too long for an index, its beginning."""
        lengths = [types.characters(column) for column in columns]
        share = (
            _INDEX_CHARACTERS
            if sum(lengths) <= _INDEX_CHARACTERS
            else min(_PREFIX_CHARACTERS, _INDEX_CHARACTERS // len(columns))
        )
        return ", ".join(
            self.quote(each.name) + f"({share})" * (length > share)
            for each, length in zip(columns, lengths, strict=True)
        )

    def set_comment(self, table: TableName, column: StoredColumn, comment: str) -> None:
        """A column can only be defined anew, so the rest of its definition is repeated as the server writes it."""
        [(_, creation)] = self.query("SHOW CREATE TABLE {table}", table=self.qualify(table))
        [line] = (line for line in creation.split("\n") if line.startswith(f"  {self.quote(column.name)} "))
        tokens = list(LEXICON.tokens(line := line.removesuffix(",")))
        start = end = next((token.start for token in tokens if token.keyword == "CHECK"), len(line))
        for word, text in pairwise(tokens):
            if word.keyword == "COMMENT" and text.kind == "string":
                start, end = word.start, text.end
        kind = column.type.kind if column.type and column.base == "datetime" else None
        definition = f"{line[:start]}{types.comment_sql(kind, comment)} {line[end:]}"
        self.execute("ALTER TABLE {table} MODIFY {definition}", table=self.qualify(table), definition=definition)

    def hold(self, table: TableName) -> None:
        # The ledger's row does not serve where two connections keep their ledgers in different schemas.
        self._take_lock(f"etlportal {hashlib.sha1(self.table_key(table).encode()).hexdigest()}", _A_YEAR)
        self.execute("SET innodb_lock_wait_timeout = {}", database.TABLE_LOCK_SECONDS)
        if self.exists(table):
            self.query("SELECT 1 FROM {table} LIMIT 0", table=self.qualify(table))

    def encode(self, data: pa.Table, columns: Sequence[StoredColumn]) -> list[pa.Array] | RowsRefused:
        for values, column in zip(data.columns, columns, strict=True):
            # The server would take "A" for "a", and "1" for the first choice.
            if column.base == "enum" and not set(pc.unique(values).to_pylist()) <= {
                None,
                *types.choices(column.declared),
            }:
                cause = "is not one of the column's choices"
                return RowsRefused(f"A value {cause}.", cause=cause, column=column.name, detail="")
        return [rows.encode_rows(batch.columns) for batch in data.to_batches()]

    def insert(self, table: TableName, encoded: list[pa.Array] | RowsRefused, columns: Sequence[StoredColumn]) -> int:
        if isinstance(encoded, RowsRefused):
            raise encoded
        start = f"INSERT INTO {self.qualify(table)} ({self.names(columns)}) VALUES ".encode()
        names, room, inserted = [column.name for column in columns], self._packet_bytes - len(start) - 100, 0
        for values in (each for part in encoded for each in rows.in_statements(part, min(_STATEMENT_BYTES, room))):
            if len(values) > room:
                cause = "is larger than the server's max_allowed_packet"
                raise RowsRefused(f"A row {cause}.", cause=cause, column=None, detail="")
            with self.statement(names):
                self.connection.query(start + values)
                inserted += self.connection.affected_rows()
            for number, text in self.warnings():
                if number in CHANGED_VALUES:
                    raise statement_error(number, text, self.who, names)
        return inserted

    @contextmanager
    def stage(self, table: TableName, columns: Sequence[StoredColumn]) -> Iterator[Stage]:
        name = TableName(table.schema, STAGE_NAME)
        self.commit()  # with GTIDs, 5.7 makes none inside a transaction
        sql = "CREATE TEMPORARY TABLE {stage} ENGINE = InnoDB SELECT {names} FROM {table} LIMIT 0"
        self.execute(sql, stage=self.qualify(name), names=self.names(columns), table=self.qualify(table))
        yield _Stage(self, name, table, columns)

    def read(
        self, table: TableName, columns: list[StoredColumn], zone: str, offset: int, limit: int | None
    ) -> Iterator[tuple]:
        cells = ", ".join(map(self._as_text, columns))
        page = f"{offset:d}, {2**63 if limit is None else limit:d}"
        for some in self._streamed(f"SELECT {cells} FROM {self.qualify(table)} LIMIT {page}", 2000):
            yield from some

    def stream(self, template: str, *values: Any, **pieces: str) -> Iterator[list[tuple]]:
        return self._streamed(self._fill(template, values, pieces), database.STREAMED_ROWS)

    def _streamed(self, sql: str, size: int) -> Iterator[list[tuple]]:
        with self.statement():
            self.connection.query(sql.encode())
            stream = self.connection.use_result()
            try:
                while some := stream.fetch_row(size):
                    yield list(some)
            except GeneratorExit:
                self.cancel()  # or the driver would read the rest
                raise

    def _as_text(self, column: StoredColumn) -> str:
        name = self.quote(column.name)
        if column.type and column.type.kind is Kind.TIMESTAMP:
            return f"CONCAT({name}, '+00:00')"
        is_bytes = column.base.endswith(("blob", "binary", "bit", "geometry", "point"))
        return f"HEX({name})" if is_bytes else f"CAST({name} AS CHAR)"

    def _use_own_mode(self) -> None:
        """For SQL that users wrote. Text must still be read as the lexicon reads it."""
        modes = (mode for mode in self._own_mode.split(",") if mode != "NO_BACKSLASH_ESCAPES")
        self.execute("SET sql_mode = {}", ",".join(modes))

    def begin_reading(self, zone: ZoneInfo) -> None:
        self._use_own_mode()
        self.execute("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
        self.execute("START TRANSACTION WITH CONSISTENT SNAPSHOT")

    def select(self, query: Select, values: Values, zone: ZoneInfo) -> Result:
        return reading.select(self, query, values, zone)

    def routines(self, name: TableName) -> list[Routine]:
        return routines.find(self, name)

    def begin_call(self, zone: ZoneInfo, transaction: bool) -> None:
        """A routine's COMMIT or DDL would end a plain transaction unnoticed. In an XA one it is an error."""
        self.execute("SET lock_wait_timeout = DEFAULT")
        if transaction:
            self._call_id = types.literal(secrets.token_hex(16))
            self.execute("XA START {id}", id=self._call_id)

    def call(
        self, routine: Routine, inputs: Mapping[str, Plain], zone: ZoneInfo, on_notice: Callable[[str], None]
    ) -> Outcome:
        return routines.call(self, routine, inputs, zone, on_notice)

    def call_for_rows(self, routine: Routine, inputs: Mapping[str, Plain], zone: ZoneInfo) -> Result:
        return routines.call_for_rows(self, routine, inputs, zone)


def _new_mark() -> str:
    return catalogue.MARK + secrets.token_hex(8)


def _literal(value: Any) -> str:
    return "NULL" if value is None else types.literal(value) if isinstance(value, str) else as_words(value)


class MySqlTarget(SqlTarget):
    database_class = MySql

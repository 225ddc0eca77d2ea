"""What a SQL target needs from one open connection. Each database's own module provides it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, ClassVar

import pyarrow as pa

from connections.connectors.base.errors import StepError
from connections.connectors.base.names import TableName
from connections.connectors.base.target import TargetColumn
from connections.connectors.base.types import ColumnType, Kind


class RowsRefused(StepError):
    """The database would not take at least one of the rows. `cause` holds none of their values."""

    def __init__(self, message: str, *, cause: str, column: str | None, detail: str) -> None:
        super().__init__(message, detail=detail)
        self.cause = cause
        self.column = column


@dataclass(frozen=True)
class StoredColumn:
    """`type` is None where etlportal has no match for the `declared` one. `base` is the database's own."""

    name: str
    declared: str
    type: ColumnType | None
    required: bool
    has_default: bool
    base: str = ""


@dataclass(frozen=True)
class StoredTable:
    """`columns` is keyed by folded name. `identity` changes when the table is dropped and made again."""

    columns: dict[str, StoredColumn]
    identity: str = ""
    cascades_into: list[str] = field(default_factory=list)
    needed_by: list[str] = field(default_factory=list)


class Database(ABC):
    """In statements, each {} is a bound value and each {name} is a piece of SQL given by keyword.

    Table names have their schema filled in by `locate`. Every driver error comes out as a `StepError`.
    """

    type_names: ClassVar[Mapping[Kind, str]]
    # Whether a long writing transaction leaves readers and the loads of other tables alone.
    writes_unseen: ClassVar[bool]

    @classmethod
    def quote(cls, name: str) -> str:
        return '"' + name.replace('"', '""') + '"'

    def fold(self, name: str) -> str:
        """Equal for names that the database takes for the same."""
        return name

    @classmethod
    def qualify(cls, table: TableName) -> str:
        return ".".join(cls.quote(part) for part in (table.schema, table.name) if part)

    @classmethod
    def type_sql(cls, column_type: ColumnType) -> str:
        return ("VARCHAR" if column_type.length else cls.type_names[column_type.kind]) + column_type.size

    @classmethod
    def column_sql(cls, column: TargetColumn, in_new_table: bool) -> str:
        # Rows that stay have no value for an added column.
        return f"{cls.quote(column.name)} {cls.type_sql(column.type)}" + " NOT NULL" * (
            column.required and in_new_table
        )

    def execute(self, template: str, *values: Any, **pieces: str) -> int:
        """Returns how many rows changed."""
        return self._run(self._fill(template, values, pieces), values, fetch=False)[1]

    def query(self, template: str, *values: Any, **pieces: str) -> list[tuple]:
        return self._run(self._fill(template, values, pieces), values, fetch=True)[0]

    def _fill(self, template: str, values: tuple, pieces: dict[str, str]) -> str:
        return template.format(*map(self._marker, range(1, len(values) + 1)), **pieces)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Rolls back whatever the block has not committed."""
        self._begin()
        try:
            yield
        finally:
            # Fails where there is nothing left to undo: after a commit, or with the connection gone.
            with suppress(StepError):
                self._rollback()

    def own_rows(self, table: TableName) -> str:
        """The table as FROM names it, without other tables that inherit from it."""
        return self.qualify(table)

    def commit(self) -> None:
        self.execute("COMMIT")

    def create_table(self, table: TableName, columns: str) -> None:
        self.execute("CREATE TABLE {table} ({columns})", table=self.qualify(table), columns=columns)

    def create_missing(self, table: TableName, columns: str) -> None:
        """Outside a transaction."""
        try:
            if not self.exists(table):
                self.create_table(table, columns)
        except StepError:
            if not self.exists(table):  # otherwise another load has just made it
                raise

    def hold(self, table: TableName) -> None:  # noqa: B027
        """Keeps others from changing the table's columns until the transaction ends."""

    def mark(self, table: TableName) -> None:  # noqa: B027
        """Gives the table an identity, where the database gives it none."""

    def check_each_row_at_once(self, table: TableName) -> None:  # noqa: B027
        """Makes the table's deferred constraints judge each write instead of the commit."""

    def end_other_sessions(self) -> None:  # noqa: B027
        """Ends earlier connections that were opened for the same load."""

    @abstractmethod
    def locate(self, table: TableName) -> TableName: ...

    @abstractmethod
    def exists(self, table: TableName) -> bool: ...

    @abstractmethod
    def describe(self, table: TableName) -> StoredTable | None: ...

    def encode(self, data: pa.Table, columns: list[StoredColumn]) -> Any:
        """For `insert`, without using the connection. Each column has exactly its stored column's Arrow type."""
        return data

    @abstractmethod
    def insert(self, table: TableName, encoded: Any, columns: list[StoredColumn]) -> int:
        """Returns how many rows were added."""

    @abstractmethod
    def read(
        self, table: TableName, columns: list[StoredColumn], zone: str, offset: int, limit: int | None
    ) -> Iterator[tuple]:
        """Rows as text, in the order in which they are stored, a few at a time."""

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _begin(self) -> None: ...

    @abstractmethod
    def _rollback(self) -> None:
        """Must work after a stop, too."""

    @abstractmethod
    def _marker(self, number: int) -> str: ...

    @abstractmethod
    def _run(self, sql: str, values: tuple, fetch: bool) -> tuple[list[tuple], int]: ...

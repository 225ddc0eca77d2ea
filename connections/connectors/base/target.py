"""What the engine asks of a target."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Generator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import TYPE_CHECKING, Any, NamedTuple

from connections.connectors.base.control import Control
from connections.connectors.base.memory import Memory
from connections.connectors.base.names import RECORD_COLUMN, TableName
from connections.connectors.base.source import Surroundings
from connections.connectors.base.types import ColumnType

if TYPE_CHECKING:
    import pyarrow as pa

Counts = dict[str, int]


class Action(StrEnum):
    TRUNCATE = "TRUNCATE"
    DROP = "DROP"
    KEEP = "KEEP"
    REPLACE_SET = "REPLACE_SET"
    MERGE = "MERGE"
    REPLACE = "REPLACE"

    @property
    def empties_table(self) -> bool:
        return self in (Action.TRUNCATE, Action.DROP)

    @property
    def needs_key(self) -> bool:
        return self in (Action.MERGE, Action.REPLACE)


@dataclass(frozen=True)
class TargetColumn:
    """The last two say what an existing column does: it takes no null, or fills text up with spaces."""

    name: str
    type: ColumnType
    required: bool = False
    in_key: bool = False
    decides_latest: bool = False
    indexed: bool = False
    comment: str = ""
    must_be_stored: bool = False
    is_padded: bool = False


def marks_origin(action: Action, columns: Sequence[TargetColumn]) -> bool:
    """Whether a load must be able to find its own rows again."""
    return action is Action.REPLACE_SET or any(column.name == RECORD_COLUMN for column in columns)


@dataclass(frozen=True)
class Load:
    """One step's claim on one table. `id` is the key of its receipt.

    `origin` stands for the job and parameter set, and `known_origins` for all that the project's plans use.
    A target with no tables gets the job's `delivery`, whose label is then the `table`.

    One that goes `by_record` is incremental: each row gets its origin, and comes with its record in a last column,
    `RECORD_COLUMN`. One that `remembers` has a memory.
    """

    id: str
    execution: str
    project: str
    table: TableName
    action: Action
    origin: str
    known_origins: frozenset[str] = frozenset()
    adopt_table: bool = False
    allow_empty: bool = False
    delivery: Any = None
    as_of: datetime | None = None
    by_record: bool = False
    remembers: bool = False


class Intent(NamedTuple):
    """What a job would do to a table."""

    table: TableName
    action: Action
    key: Sequence[str]
    by_record: bool = False
    remembers: bool = False


@dataclass(frozen=True)
class Layout:
    """The columns as the table will hold them, and whether writing leaves other users undisturbed.

    `unmapped` names the table's other columns that will be left empty. Unless it `rolls_back`, each write lasts.
    """

    columns: tuple[TargetColumn, ...]
    writes_unseen: bool
    unmapped: tuple[str, ...] = ()
    rolls_back: bool = True
    # For a target that needs the rows cut at the same places in every run.
    rows_per_write: int | None = None


@dataclass(frozen=True)
class Refusal:
    """A row, by its position in what was written, that the table itself would not take."""

    position: int
    column: str | None
    cause: str
    detail: str


class Answer(NamedTuple):
    """For a row that was taken: its new ID, if any. Where that is not certain: the server's own words."""

    position: int
    is_certain: bool
    text: str


class Publication(ABC):
    """Nothing written is visible until `commit`. Leaving the block without it changes nothing."""

    rows_replaced: int = 0
    rows_written: int = 0
    # Older than the row that the table has for their key.
    rows_unchanged: int = 0
    warnings: Sequence[str] = ()
    # Of the last write, where a target answers for each row. Those that it refused have none.
    answers: Sequence[Answer] | None = None
    # Where the load `remembers`. What is written to it commits with the rows.
    memory: Memory
    # Set before any `write` of a full reload: keep_latest_by then spares none of the origin's own rows.
    reloads_own = False
    # Set before any `remove` or `write`. Each origin in it gets its records whose rows have an incoming key.
    holders: Mapping[str, set[str]] = {}

    @abstractmethod
    def remove(self, keys: pa.Table) -> None:
        """For REPLACE, before any `write`: removes the rows that have one of these keys.

        A load that goes by record keeps its origin's, as several of its records may give the same key.
        """

    def remove_records(self, records: pa.Array) -> int:
        """Before any `write`: removes the rows of the load's origin that have one of these. Gives their number."""
        raise NotImplementedError

    def give_records(self, records: pa.Array, origin: str) -> None:  # noqa: B027
        """Gives the same rows to another origin instead. A rehearsal does nothing."""

    def remove_own(self) -> int:
        """The same for all its rows, as REPLACE_SET does."""
        raise NotImplementedError

    def remove_unrecorded(self) -> int:
        """After the last `write`, and not in a rehearsal: the same for those of its rows that have no record."""
        raise NotImplementedError

    def encode(self, data: pa.Table) -> Any:
        """The work of a write that needs no connection. Another thread does it, ahead of `write`."""
        return data

    @abstractmethod
    def write(self, data: pa.Table, encoded: Any, most_refusals: int | None) -> list[Refusal]:
        """Writes every row but those returned. May give up once there are more than `most_refusals`."""

    def append_to(self, table: TableName, columns: Sequence[TargetColumn], data: pa.Table) -> None:
        """Adds rows to another table, which has these columns, with the same commit. Only SQL databases can."""
        raise NotImplementedError

    def complete(self) -> None:  # noqa: B027
        """The work that is left once all rows are written, short of the commit."""

    @abstractmethod
    def commit(self, counts: Counts) -> None:
        """Commits the rows with their receipt. Raises `OutcomeUnknown` if it cannot tell what happened."""


class Target(ABC):
    def __init__(self, connection: Any, load: Load, surroundings: Surroundings, control: Control) -> None:
        self.connection = connection
        self.load = load
        self.surroundings = surroundings
        self.control = control

    @classmethod
    @abstractmethod
    def probe(cls, connection: Any, surroundings: Surroundings, control: Control, loads: Sequence[Intent]) -> str:
        """Checks, without writing, that it may do these loads, or with none create tables, and says so.

        Its errors carry their stage.
        """

    @classmethod
    @abstractmethod
    def creation(cls, table: TableName, columns: list[TargetColumn], action: Action) -> str:
        """The statement with which a load would make the table. Contacts no server."""

    @abstractmethod
    def read_back(self, zone: str, offset: int, limit: int | None) -> Generator[Sequence[str | None], None, None]:
        """The names of the columns, and then the rows as text. Only of a table that the project has loaded."""

    @abstractmethod
    def prepare(self, columns: list[TargetColumn]) -> Layout:
        """Checks that the load is allowed and possible, and changes nothing."""

    @abstractmethod
    def publish(
        self, columns: list[TargetColumn], layout: Layout, rehearsal: bool
    ) -> AbstractContextManager[Publication]:
        """A `rehearsal` counts what would happen, and writes nothing."""

    @abstractmethod
    def recall(self) -> AbstractContextManager[Memory]:
        """To read, with no lock. It makes nothing, and what is not there yet is empty."""

    @abstractmethod
    def amend(self) -> AbstractContextManager[Memory]:
        """To change notes and no row, while loads wait. It commits at the block's end, and counts as no load."""

    @abstractmethod
    def settle(self) -> Counts | None:
        """The receipt's counts if the load was committed. If not, makes sure that it never will be."""

    def forget(self, load_ids: Sequence[str]) -> None:  # noqa: B027
        """Removes the receipts of these committed loads, where they lie beside this one's."""

    @abstractmethod
    def delete_table(self) -> bool:
        """Removes the table, if there is one and the project may."""

"""Decides what a load will do to a table, and refuses whatever could destroy or double rows."""

from dataclasses import dataclass, replace
from functools import cached_property

from connections.connectors.base.errors import Safeguard
from connections.connectors.base.names import ORIGIN_COLUMN, TableName
from connections.connectors.base.target import Action, Layout, Load, TargetColumn
from connections.connectors.base.types import ColumnType, Kind
from connections.connectors.sql.database import Database, StoredColumn, StoredTable
from connections.connectors.sql.ledger import FOREIGN_ROWS, Entry, Ledger

ORIGIN = TargetColumn(ORIGIN_COLUMN, ColumnType(Kind.STRING))

# An INTEGER has 19 digits. A DOUBLE that needs more than this is rejected rather than rounded.
_IN_ANY_NUMERIC = {
    Kind.INTEGER: ColumnType(Kind.DECIMAL, precision=19),
    Kind.DOUBLE: ColumnType(Kind.DECIMAL, precision=70, scale=35),
}


@dataclass(frozen=True)
class Rows:
    """Some rows of the table, or all."""

    condition: str = "1 = 1"
    values: tuple[str, ...] = ()


class TableState:
    """A table as it stands, from the point of view of one load."""

    def __init__(self, database: Database, ledger: Ledger, load: Load, table: TableName) -> None:
        self.database = database
        self.load = load
        self.table = table
        self.stored = database.describe(table)
        self._ledger = ledger
        self._recorded = ledger.entry()

    def has(self, rows: Rows) -> bool:
        sql = f"SELECT 1 WHERE EXISTS (SELECT 1 FROM {{table}} WHERE {rows.condition})"
        return bool(self.stored and self.database.query(sql, *rows.values, table=self.database.own_rows(self.table)))

    def count(self, rows: Rows) -> int:
        sql = f"SELECT COUNT(*) FROM {{table}} WHERE {rows.condition}"
        return int(self.database.query(sql, *rows.values, table=self.database.own_rows(self.table))[0][0])

    @cached_property
    def has_rows(self) -> bool:
        return self.has(Rows())

    def identity(self, stored: StoredTable) -> str:
        """Holds the ledger's identity too, because restoring a dump gives every table a new one."""
        ledger = self.database.describe(self._ledger.tables)
        return f"{ledger.identity if ledger else ''}/{stored.identity}"

    @cached_property
    def is_ours(self) -> bool:
        if self.stored is None or self._recorded.project != self.load.project:
            return False
        then, now = self._recorded.identity.split("/"), self.identity(self.stored).split("/")
        return then == now or then[0] != now[0]

    @property
    def entry(self) -> Entry:
        if self.is_ours and self.has_rows:
            return self._recorded
        return Entry(self.load.project, unmarked={FOREIGN_ROWS} if self.has_rows else set())

    def check_ownership(self) -> None:
        if self.stored is None or self.is_ours or self.load.adopt_table:
            return
        if self._recorded.project not in ("", self.load.project):
            raise Safeguard(
                f'The table "{self.table}" is loaded by another project. Choose another table, or set '
                "adopt_table: true on the job to take it over."
            )
        if self.has_rows:
            raise Safeguard(
                f'The table "{self.table}" has rows that this project never loaded. Choose another table, '
                "or set adopt_table: true on the job to let it change them."
            )

    def check_no_cascade(self) -> None:
        if self.stored and self.stored.cascades_into:
            raise Safeguard(
                f'Deleting rows of "{self.table}" would cascade into {", ".join(self.stored.cascades_into)}, '
                "through a foreign key with ON DELETE CASCADE, SET NULL or SET DEFAULT. Remove that clause, "
                "or use the action KEEP."
            )

    def check_droppable(self) -> None:
        if self.stored and self.stored.needed_by:
            raise Safeguard(
                f'The table "{self.table}" cannot be dropped, because {", ".join(self.stored.needed_by)} '
                "depends on it. The action TRUNCATE replaces its rows and keeps views and keys."
            )
        if self.has_rows:
            self.check_no_cascade()


class Change:
    """`replaced` is the rows that give way, if any. `added` is the columns to create or to add."""

    def __init__(self, state: TableState, columns: list[TargetColumn]) -> None:
        self.state = state
        self._load, self._table, self._fold = state.load, state.table, state.database.fold
        state.check_ownership()
        if self._load.action is Action.DROP:
            state.check_droppable()
        self.creates = state.stored is None or self._load.action is Action.DROP
        self._existing = {} if self.creates or state.stored is None else state.stored.columns

        self.marks_origin = self._load.action is Action.REPLACE_SET or ORIGIN_COLUMN in self._existing
        self.written = [*columns, ORIGIN] if self.marks_origin else columns
        self.added = [column for column in self.written if self._fold(column.name) not in self._existing]
        left_empty = self._unmapped_columns()
        changes_table = state.stored is not None and bool(self.added)
        self.layout = Layout(
            tuple(map(self._as_stored, self.written))[: len(columns)],
            writes_unseen=state.database.writes_unseen and not changes_table,
            unmapped=tuple(column.name for column in left_empty),
        )
        self.replaced = self._replaced_rows()
        if self.replaced and not self.creates:
            state.check_no_cascade()
            self._check_no_renaming(left_empty, self.replaced)

    def entry_afterwards(self, stored: StoredTable, has_written: bool) -> Entry:
        before, origin = self.state.entry, {self._load.origin}
        if self._load.action.empties_table:
            before = Entry()
        marked, unmarked = before.marked, before.unmarked
        if self._load.action is Action.REPLACE_SET:
            marked, unmarked = marked - origin, unmarked - origin
        if has_written:
            marked, unmarked = (marked | origin, unmarked) if self.marks_origin else (marked, unmarked | origin)
        execution = self._load.execution if has_written else before.execution
        return Entry(self._load.project, self.state.identity(stored), execution, marked, unmarked)

    def _as_stored(self, column: TargetColumn) -> TargetColumn:
        stored = self._existing.get(self._fold(column.name))
        if stored is None:
            return column
        if stored.type is None or not column.type.can_go_into(stored.type):
            fitting = f"Map it as {stored.type.kind}, change" if stored.type else "Change"
            raise Safeguard(
                f'The column "{column.name}" of "{self._table}" has the type {stored.declared}, and loading '
                f"{column.type} into it could lose data. {fitting} the column in the database, or recreate "
                "the table with the action DROP."
            )
        held_as = stored.type
        if held_as.kind is Kind.DECIMAL and held_as.precision is None:
            held_as = _IN_ANY_NUMERIC.get(column.type.kind, column.type)
        return replace(column, type=held_as, required=stored.required)

    def _unmapped_columns(self) -> list[StoredColumn]:
        """Those that will be left empty."""
        written = {self._fold(column.name) for column in self.written}
        added = {column.name.casefold(): column.name for column in self.added}
        unmapped: list[StoredColumn] = [c for name, c in self._existing.items() if name not in written]
        for column in unmapped:
            if twin := added.get(column.name.casefold()):
                raise Safeguard(
                    f'The mapping has "{twin}", but the table "{self._table}" has "{column.name}". '
                    "Spell the column as the table does."
                )
            if column.required and not column.has_default:
                raise Safeguard(
                    f'The column "{column.name}" of "{self._table}" must have a value, but is not mapped. '
                    "Map it, give it a default, or recreate the table with the action DROP."
                )
        return [column for column in unmapped if not column.has_default]

    def _check_no_renaming(self, left_empty: list[StoredColumn], replaced: Rows) -> None:
        added = [column.name for column in self.added if column is not ORIGIN]
        for column in left_empty if added else []:
            name = self.state.database.quote(column.name).replace("{", "{{").replace("}", "}}")
            if self.state.has(Rows(f"({replaced.condition}) AND {name} IS NOT NULL", replaced.values)):
                raise Safeguard(
                    f'The mapping adds "{added[0]}" and leaves out "{column.name}", whose values in "{self._table}" '
                    "would be lost. Rename or drop that column in the database, or recreate the table with the "
                    "action DROP."
                )

    def _replaced_rows(self) -> Rows | None:
        if not self.state.has_rows or self._load.action is Action.KEEP:
            return None
        if self._load.action is Action.REPLACE_SET:
            return self._rows_of_this_set()
        if self.state.entry.execution == self._load.execution:
            raise Safeguard(
                f'{self._load.action} would empty "{self._table}", which an earlier step of this execution '
                "has loaded. Use KEEP or REPLACE_SET for the later step."
            )
        return Rows()

    def _rows_of_this_set(self) -> Rows | None:
        entry, origin = self.state.entry, self._load.origin
        has_column = ORIGIN_COLUMN in self._existing
        unmarked = Rows(f"{ORIGIN_COLUMN} IS NULL") if has_column else Rows()
        if origin in entry.unmarked and self.state.has(unmarked):
            if entry.unmarked != {origin}:
                raise Safeguard(
                    f'This parameter set loaded rows into "{self._table}" before it used REPLACE_SET, and they '
                    "cannot be told from the others. Empty the table, then load each set again."
                )
            return Rows(f"{unmarked.condition} OR {ORIGIN_COLUMN} = {{}}", (origin,)) if has_column else unmarked

        if origin not in entry.marked and not self._load.adopt_table:
            # A renamed job or set cannot be told from a new one, and would load its rows a second time.
            for gone in sorted((entry.marked | entry.unmarked) - self._load.known_origins - {FOREIGN_ROWS}):
                if self.state.has(_marked(gone) if gone in entry.marked and has_column else unmarked):
                    raise Safeguard(
                        f'The table "{self._table}" has rows from "{gone}", which is no longer in use. If that '
                        "was renamed, its rows would be doubled: delete them, or restore the name. To keep "
                        "them, set adopt_table: true on the job."
                    )
        return _marked(origin) if has_column and self.state.has(_marked(origin)) else None


def _marked(origin: str) -> Rows:
    return Rows(f"{ORIGIN_COLUMN} = {{}}", (origin,))

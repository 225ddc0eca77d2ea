"""A SQL table as a target. A database's own module adds only the connection."""

from abc import abstractmethod
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import ClassVar

from connections.connectors.base.errors import Safeguard, StepError, TransientError
from connections.connectors.base.names import TableName
from connections.connectors.base.target import Action, Counts, Layout, Publication, Target, TargetColumn
from connections.connectors.sql.change import ORIGIN, Change, TableState
from connections.connectors.sql.database import Database
from connections.connectors.sql.ledger import Ledger
from connections.connectors.sql.publication import Rehearsal, SqlPublication


class SqlTarget(Target):
    """Each call has a connection of its own, so that none lies idle while a slow source is read."""

    database_class: ClassVar[type[Database]]

    @classmethod
    def creation(cls, table: TableName, columns: list[TargetColumn], action: Action) -> str:
        written = [*columns, ORIGIN] if action is Action.REPLACE_SET else columns
        lines = ",\n".join(f"    {cls.database_class.column_sql(column, True)}" for column in written)
        return f"CREATE TABLE {cls.database_class.qualify(table)} (\n{lines}\n)"

    @abstractmethod
    def connect(self, writing: bool) -> Database: ...

    @contextmanager
    def _open(self, writing: bool) -> Iterator[tuple[Database, Ledger, TableName]]:
        with closing(self.connect(writing)) as database:
            table = database.locate(self.load.table)
            ledger = Ledger(database, self.load, table, getattr(self.connection, "work_schema", None))
            if writing:
                ledger.set_up()
            yield database, ledger, table

    @contextmanager
    def _locked(self) -> Iterator[tuple[TableState, Ledger]]:
        with self._open(writing=True) as (database, ledger, table), database.transaction():
            ledger.lock()
            database.hold(table)
            yield TableState(database, ledger, self.load, table), ledger

    def prepare(self, columns: list[TargetColumn]) -> Layout:
        with self._open(writing=False) as (database, ledger, table):
            return Change(TableState(database, ledger, self.load, table), columns).layout

    @contextmanager
    def publish(self, columns: list[TargetColumn], layout: Layout, rehearsal: bool) -> Iterator[Publication]:
        if rehearsal:
            with self._open(writing=False) as (database, ledger, table):
                publication = Rehearsal(Change(TableState(database, ledger, self.load, table), columns))
            yield publication
            return
        with self._locked() as (state, ledger):
            change = Change(state, columns)
            # Bulk formats check no types, so rows encoded for other columns would become other values.
            if [c.type for c in change.layout.columns] != [c.type for c in layout.columns]:
                raise TransientError(f'The columns of "{state.table}" changed while the source was read.')
            yield SqlPublication(change, ledger)

    def read_back(self, zone: str, offset: int, limit: int | None) -> Generator[Sequence[str | None], None, None]:
        with self._open(writing=False) as (database, ledger, table):
            state = TableState(database, ledger, self.load, table)
            if state.stored is None or not state.is_ours:
                raise StepError(f'The table "{table}" is gone, or is no longer the one that this project loaded.')
            columns = list(state.stored.columns.values())
            yield [column.name for column in columns]
            yield from database.read(table, columns, zone, offset, limit)

    def settle(self) -> Counts | None:
        with closing(self.connect(writing=True)) as database:
            database.end_other_sessions()
        with self._open(writing=True) as (_, ledger, _):
            ledger.add_receipt(None)
            return ledger.committed_counts()

    def delete_table(self) -> bool:
        with self._locked() as (state, _):
            if state.stored is None or not (state.is_ours or self.load.adopt_table):
                return False
            if state.entry.execution == self.load.execution:
                raise Safeguard("An earlier step of this execution has loaded it.")
            state.check_droppable()
            state.database.execute("DROP TABLE {table}", table=state.database.qualify(state.table))
            state.database.commit()
            return True

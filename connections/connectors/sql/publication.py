"""The one transaction in which a table's old rows go, and its new rows and their receipt arrive."""

from typing import Any

import pyarrow as pa

from connections.connectors.base.errors import OutcomeUnknown, StepError, Stopped, TransientError
from connections.connectors.base.names import ORIGIN_COLUMN
from connections.connectors.base.target import Counts, Publication, Refusal
from connections.connectors.sql.change import Change
from connections.connectors.sql.database import RowsRefused
from connections.connectors.sql.ledger import Ledger


class Rehearsal(Publication):
    def __init__(self, change: Change) -> None:
        self.rows_replaced = change.state.count(change.replaced) if change.replaced else 0
        self.rows_written = 0

    def write(self, data: pa.Table, encoded: Any, most_refusals: int | None) -> list[Refusal]:
        self.rows_written += len(data)
        return []

    def commit(self, counts: Counts) -> None:
        pass


class SqlPublication(Publication):
    """Rows are deleted, never truncated or swapped: every reader then sees either the old or the new."""

    def __init__(self, change: Change, ledger: Ledger) -> None:
        self._change, self._ledger = change, ledger
        self._database, self._table = change.state.database, change.state.table
        self.rows_written = 0
        self.rows_replaced = self._clear()
        self._shape_table()
        self._database.mark(self._table)
        stored = self._database.describe(self._table)
        assert stored is not None
        self._stored = stored
        self._columns = [stored.columns[self._database.fold(column.name)] for column in change.written]
        self._database.check_each_row_at_once(self._table)

    def _clear(self) -> int:
        state, replaced = self._change.state, self._change.replaced
        if self._change.creates:
            rows = state.count(replaced) if replaced else 0
            if state.stored:
                self._database.execute("DROP TABLE {table}", table=self._database.qualify(self._table))
            return rows
        if replaced is None:
            return 0
        table = self._database.own_rows(self._table)
        rows = self._database.execute(
            f"DELETE FROM {{table}} WHERE {replaced.condition}", *replaced.values, table=table
        )
        if state.has(replaced):
            raise StepError(f'A trigger or rule of "{self._table}" kept rows that were to be replaced.')
        return rows

    def _shape_table(self) -> None:
        database, creates = self._database, self._change.creates
        table = database.qualify(self._table)
        definitions = [database.column_sql(column, creates) for column in self._change.added]
        if creates:
            database.create_table(self._table, ", ".join(definitions))
        else:
            for definition in definitions:
                database.execute("ALTER TABLE {table} ADD {column}", table=table, column=definition)

    def encode(self, data: pa.Table) -> Any:
        if self._change.marks_origin:
            data = data.append_column(ORIGIN_COLUMN, pa.repeat(self._change.state.load.origin, len(data)))
        return self._database.encode(data, self._columns)

    def write(self, data: pa.Table, encoded: Any, most_refusals: int | None) -> list[Refusal]:
        """A database names no row when it refuses many, so the rest is tried in ever smaller pieces."""
        refusals: list[Refusal] = []
        start, size = 0, len(data)
        while start < len(data) and (most_refusals is None or len(refusals) <= most_refusals):
            piece = data.slice(start, size)
            try:
                self._insert(encoded if len(piece) == len(data) else self.encode(piece), len(piece))
            except RowsRefused as refused:
                if len(piece) == 1:
                    refusals.append(Refusal(start, refused.column, refused.cause, refused.detail))
                    start += 1
                size = max(1, len(piece) // 4)
            else:
                start, size = start + len(piece), 2 * size
        return refusals

    def _insert(self, encoded: Any, rows: int) -> None:
        self._database.execute("SAVEPOINT etlportal_rows")
        try:
            inserted = self._database.insert(self._table, encoded, self._columns)
        except RowsRefused:
            self._database.execute("ROLLBACK TO SAVEPOINT etlportal_rows")
            self._database.execute("RELEASE SAVEPOINT etlportal_rows")
            raise
        self._database.execute("RELEASE SAVEPOINT etlportal_rows")
        if inserted != rows:
            raise StepError(f'A trigger or rule of "{self._table}" dropped rows without an error.')
        self.rows_written += inserted

    def commit(self, counts: Counts) -> None:
        self._ledger.save(self._change.entry_afterwards(self._stored, self.rows_written > 0))
        if not self._ledger.add_receipt(counts):
            raise StepError("This load was already settled by another process, so its rows were not published.")
        try:
            self._database.commit()
        except (TransientError, Stopped) as error:
            raise OutcomeUnknown("The commit was interrupted.", detail=getattr(error, "detail", "")) from None

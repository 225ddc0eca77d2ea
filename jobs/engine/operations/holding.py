"""Stages that need all rows. They hand them to DuckDB, which spills to disk beyond its memory limit."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

from connections.connectors.base.batch import Batch
from connections.connectors.base.errors import StepError
from jobs.engine.flow.columns import Column
from jobs.engine.flow.parts import Part, Stage
from jobs.engine.flow.sheet import whole
from jobs.engine.flow.tally import Tally
from jobs.engine.sandbox.session import GIVEN, Session, new_name
from jobs.engine.sandbox.types import given, sql_type, taken

POSITION = "etlportal_position"

_IDENTITY = pa.schema({"number": pa.int64(), "record": pa.string()})
_BATCH_ROWS = 50_000
_BATCH_BYTES = 8 * 2**20


def session_of(part: Part, parameters: Mapping[str, Any] = {}) -> Session:
    sandbox = part.context.sandbox
    return Session(sandbox, part.measure.who, sandbox.limits.seconds, parameters)


def check_growth(part: Part, rows_in: int, rows_out: int) -> None:
    if rows_out > 100 * rows_in + 1_000_000:
        raise StepError(
            f"{part.measure.who} gives over 100 rows for each that it reads, and was stopped. "
            "Look for a join that matches too much, or a recursion that never ends."
        )


def for_duckdb(values: Mapping[str, pa.Array], columns: Iterable[Column], first_position: int = 0) -> pa.Table:
    arrays = {column.id: given(values[column.id], column.type) for column in columns}
    rows = len(next(iter(values.values())))
    return pa.table(arrays | {POSITION: pa.arange(first_position, first_position + rows)})


class HeldTable:
    """Has the columns by their ids, each row's `POSITION` and, if it is to be kept, its identity."""

    def __init__(self, session: Session, columns: Sequence[Column], keeps_identity: bool = False) -> None:
        self.name = new_name()
        self.rows = self._bytes = 0
        self._session, self._columns, self._keeps_identity = session, columns, keeps_identity
        listed = [f"{column.id} {sql_type(column.type)}" for column in columns] + [f"{POSITION} BIGINT"]
        session.run(
            f"CREATE TABLE {self.name} ({', '.join(listed + ['number BIGINT, record VARCHAR'] * keeps_identity)})"
        )

    def append(self, batch: Batch) -> None:
        values = {name: whole(batch.data[name]) for name in batch.data.column_names}
        rows = for_duckdb(values, self._columns, self.rows)
        for name in _IDENTITY.names if self._keeps_identity else []:
            rows = rows.append_column(name, batch.identity[name])
        self._session.run(f"INSERT INTO {self.name} SELECT * FROM {GIVEN}", rows)
        self.rows, self._bytes = self.rows + len(rows), self._bytes + rows.nbytes

    @property
    def batch_rows(self) -> int:
        return max(min(_BATCH_ROWS, _BATCH_BYTES * (self.rows + 1) // (self._bytes + 1)), 1)


class Query(Stage):
    """In `sql` and `setup`, {table} stands for the rows. `sql` gives the `results`, in their order.

    With no `results`, it gives some of the rows as they are, and those that it leaves out count as filtered.
    """

    needs_all_rows = True

    def __init__(
        self, sql: str, results: Sequence[Column] | None = None, setup: str = "", parameters: Mapping[str, Any] = {}
    ) -> None:
        self._sql, self._results, self._setup, self._parameters = sql, results, setup, parameters

    def run(self, upstream: Iterable[Batch | Tally]) -> Iterator[Batch | Tally]:
        session, rejected, folds = session_of(self, self._parameters), 0, self._results is not None
        with self.measure.timed():
            held = HeldTable(session, self.given, keeps_identity=not folds)
        for item in upstream:
            if isinstance(item, Tally):
                rejected += len(item.rejected.reasons) if item.rejected else 0
                yield item
            else:
                with self.measure.timed():
                    held.append(item)
        if rejected and folds:
            rows = "A row was" if rejected == 1 else f"{rejected:,} rows were"
            self.context.warn(f"{rows} rejected before {self.measure}, so its results are incomplete.")
        # Users' SQL may have braces of its own, so it reads the rows through a view that `setup` makes.
        sql, setup = (self._sql, self._setup) if self._setup else (self._sql.format(table=held.name), "")
        tables = session.stream(sql, held.batch_rows, setup=setup.replace("{table}", held.name, 1))
        count = 0
        while (batch := self._next(tables)) is not None:
            count += len(batch)
            check_growth(self, held.rows, count)
            yield batch
        session.run(f"DROP TABLE {held.name}")
        yield Tally(rows_added=count - held.rows) if folds else Tally(rows_filtered=held.rows - count)

    def _next(self, tables: Iterator[pa.Table]) -> Batch | None:
        with self.measure.timed():
            if (table := next(tables, None)) is None:
                return None
            columns = self.given if self._results is None else self._results
            data = pa.table({each.id: taken(table.column(n), each.type) for n, each in enumerate(columns)})
            if self._results is None:
                return Batch(data, table.select(_IDENTITY.names))
            return Batch(data, pa.table([pa.nulls(len(table), each.type) for each in _IDENTITY], schema=_IDENTITY))

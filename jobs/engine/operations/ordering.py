"""Sorting, and leaving out repeats. DuckDB gets only the keys, and the rows wait in an encrypted spool.

So they may be of any width, and come back exactly as they were.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc

from connections.connectors.base.batch import Batch, pack, unpack
from connections.connectors.base.spool import Spool
from jobs.engine.flow.columns import Column
from jobs.engine.flow.parts import Stage
from jobs.engine.flow.sheet import whole
from jobs.engine.flow.tally import Tally
from jobs.engine.operations.holding import BATCH_ROWS, POSITION, HeldTable, session_of
from jobs.engine.sandbox.session import Session

# The rows of one part are put in order in memory.
PART_BYTES = 16 * 2**20


class _ByKey(Stage):
    needs_all_rows = True

    def __init__(self, key: Sequence[Column]) -> None:
        self._key = key

    def run(self, upstream: Iterable[Batch | Tally]) -> Iterator[Batch | Tally]:
        session = session_of(self)
        with closing(Spool()) as spool:
            with self.measure.timed():
                held = self._table(session)
            for item in upstream:
                if isinstance(item, Tally):
                    yield item
                    continue
                with self.measure.timed():
                    held.append(self._keys_of(item))
                    spool.append(item.to_bytes())
            yield from self.measure.timing(self._arranged(session, held, spool))

    def _table(self, session: Session) -> HeldTable:
        raise NotImplementedError

    def _keys_of(self, batch: Batch) -> Batch:
        return batch

    def _arranged(self, session: Session, held: HeldTable, spool: Spool) -> Iterator[Batch | Tally]:
        raise NotImplementedError


def _beside(spool: Spool, answers: Iterator[pa.Table]) -> Iterator[tuple[Batch, pa.Table]]:
    """`answers` has one row for each row in the spool, and is cut elsewhere."""
    parts: list[pa.Table] = []
    for batch in map(Batch.from_bytes, spool):
        while sum(map(len, parts)) < len(batch):
            parts.append(next(answers))
        joined = pa.concat_tables(parts)
        yield batch, joined[: len(batch)]
        parts = [joined[len(batch) :]]
    for _ in answers:  # their end closes the query
        pass


class Distinct(_ByKey):
    def _table(self, session: Session) -> HeldTable:
        return HeldTable(session, self._key, digested=self._key)

    def _arranged(self, session: Session, held: HeldTable, spool: Spool) -> Iterator[Batch | Tally]:
        first = f"SELECT min({POSITION}) FROM {held.name} GROUP BY {', '.join(column.id for column in self._key)}"
        sql = f"SELECT first IS NOT NULL FROM {held.name} LEFT JOIN ({first}) kept(first) ON {POSITION} = first"
        for batch, answers in _beside(spool, session.stream(f"{sql} ORDER BY {POSITION}", BATCH_ROWS)):
            kept = batch.filter(whole(answers.column(0)))
            yield Tally(rows_filtered=len(batch) - len(kept))
            yield from filter(len, [kept])
        held.drop()


class Sort(_ByKey):
    """DuckDB gives each row its rank. The rows are dealt into parts by that, and each part is sorted by itself."""

    def __init__(self, key: Sequence[Column], descending: Sequence[bool], size: Column) -> None:
        super().__init__(key)
        self._descending, self._size = descending, size

    def _table(self, session: Session) -> HeldTable:
        return HeldTable(session, [*self._key, self._size])

    def _keys_of(self, batch: Batch) -> Batch:
        columns = [*batch.data.columns, *batch.identity.columns]
        lengths = [pc.binary_length(each).fill_null(0) for each in columns if each.type in (pa.string(), pa.binary())]
        sizes = reduce(pc.add, lengths, pa.repeat(8 * len(columns), len(batch)))
        return Batch(batch.data.append_column(self._size.id, sizes), batch.identity)

    def _arranged(self, session: Session, held: HeldTable, spool: Spool) -> Iterator[Batch | Tally]:
        order = [
            f"{each.id}{' DESC' * down} NULLS LAST" for each, down in zip(self._key, self._descending, strict=True)
        ]
        held.replace(f"SELECT {POSITION}, {self._size.id} FROM {held.name} ORDER BY {', '.join(order)}, {POSITION}")
        part = f"sum({self._size.id}) OVER (ROWS UNBOUNDED PRECEDING)::BIGINT // {PART_BYTES}"
        ranks = session.stream(f"SELECT rowid AS rank, {part} AS part FROM {held.name} ORDER BY {POSITION}", BATCH_ROWS)
        with closing(Spool()) as dealt:
            pieces = defaultdict(list)
            for batch, answers in _beside(spool, ranks):
                rows = pc.sort_indices(answers["rank"])
                tables, start = [each.take(rows) for each in (batch.data, batch.identity, answers)], 0
                for run in pc.value_counts(tables[2]["part"]).to_pylist():
                    pieces[run["values"]].append(dealt.append(pack(*(t.slice(start, run["counts"]) for t in tables))))
                    start += run["counts"]
                self.context.control.check()
            held.drop()
            spool.close()
            for _, numbers in sorted(pieces.items()):
                data, identity, answers = map(
                    pa.concat_tables, zip(*map(unpack, map(dealt.read, numbers)), strict=True)
                )
                rows = pc.sort_indices(answers["rank"])
                data, identity = data.take(rows), identity.take(rows)
                for start in range(0, len(rows), BATCH_ROWS):
                    yield Batch(data.slice(start, BATCH_ROWS), identity.slice(start, BATCH_ROWS))

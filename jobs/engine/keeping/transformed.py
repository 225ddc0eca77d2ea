"""Copies the rows as the transforms leave them, and gives them again."""

from collections.abc import Iterable, Iterator
from itertools import chain

from connections.connectors.base.batch import Batch
from connections.connectors.base.spool import Spool
from jobs.engine.companions import Companion, Held
from jobs.engine.flow.builder import Builder
from jobs.engine.flow.flow import Flow
from jobs.engine.flow.parts import Stage
from jobs.engine.flow.tally import Tally
from jobs.engine.keeping import encoding
from jobs.engine.keeping.encoding import Head
from jobs.engine.keeping.options import Copy, Keeper, Phase
from jobs.engine.mapping import MappedColumn
from jobs.engine.report import Report
from jobs.engine.supply import Supply


class Tap(Stage, Companion):
    """It stands before the rows are fitted to the target, which may be another by the time that they are loaded."""

    holds_back = True

    def __init__(self, flow: Flow, keeper: Keeper, supply: Supply, report: Report) -> None:
        self._keeper, self._supply, self._report, self._columns = keeper, supply, report, flow.columns
        self._hides_values, self._spool, self._rows = flow.builder.hides_values, Spool(), 0
        flow.end_with(self)

    def run(self, upstream: Iterable[Batch | Tally]) -> Iterator[Batch | Tally]:
        for item in upstream:
            kept = item
            if isinstance(item, Batch):
                self._rows += len(item)
                data = item.data.select([each.id for each in self._columns])
                kept = Batch(data.rename_columns([each.name for each in self._columns]), item.identity)
            self._spool.append(encoding.of_transformed(kept))
            yield item

    def sift(self, held: Held) -> None:
        columns = [
            {"column": c.name, "type": str(c.type), "required": c.required, "index": c.indexed, "comment": c.comment}
            for c in self._columns
        ]
        head = Head(
            self._report.warnings,
            follow_up=self._supply.follow_up(),
            awaits_commit=self._supply.awaits_commit,
            columns=columns,
            lineage=self._report.columns,
            hides_values=self._hides_values,
        )
        self._keeper.keep(Phase.TRANSFORMED, chain([head.to_bytes()], self._spool), self._rows)

    def close(self) -> None:
        self._spool.close()


class KeptRecipe:
    """In place of a job's mapping and transforms."""

    transforms = ()

    def __init__(self, copy: Copy) -> None:
        self._copy = copy
        self.head = Head.from_bytes(next(iter(copy.chunks())))
        self.mapping = [MappedColumn.parse(each) for each in self.head.columns]

    def build(self, builder: Builder) -> None:
        builder.hides_values = self.head.hides_values

    def items(self, flow: Flow) -> Iterator[Batch | Tally]:
        chunks, ids = iter(self._copy.chunks()), [column.id for column in flow.mapped]
        next(chunks)
        for item in map(encoding.transformed, chunks):
            yield Batch(item.data.rename_columns(ids), item.identity) if isinstance(item, Batch) else item

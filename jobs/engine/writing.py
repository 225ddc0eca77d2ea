"""One try at writing a step's rows to a publication."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from connections.connectors.base.batch import Batch
from connections.connectors.base.control import Control, read_ahead
from connections.connectors.base.target import Layout, Publication, Refusal
from jobs.engine.companions import Companion, Held
from jobs.engine.flow.tally import SetAside, Tally
from jobs.engine.report import Reason, Report


class Writing:
    def __init__(
        self,
        publication: Publication,
        layout: Layout,
        companions: Sequence[Companion],
        report: Report,
        account_for: Callable[[Tally], None],
    ) -> None:
        self._publication, self._layout, self._companions = publication, layout, companions
        self._report, self._account_for = report, account_for
        # By their places among all rows that were written.
        self._refused: list[int] = []
        self._rows = 0

    @property
    def has_refusals(self) -> bool:
        return bool(self._refused)

    def run(self, held: Held, rest: Iterable[Batch | Tally], control: Control) -> None:
        publication, report, size = self._publication, self._report, self._layout.rows_per_write
        try:
            with report.working_on("load"):
                for companion in self._companions:
                    companion.begin(publication, held)
            items = chain(held, rest)
            for item, data, encoded in read_ahead([map(self._ready, _cut(items, size) if size else items)], control, 3):
                self._account_for(item) if isinstance(item, Tally) else self._write(item, data, encoded)
            with report.working_on("load"):
                publication.complete()
        finally:
            for warning in publication.warnings:
                report.warn(warning)

    def accepted(self, held: Held) -> Iterator[Batch]:
        """Where all rows were held."""
        refused, start = pa.array(self._refused, pa.int64()), 0
        for batch in held:
            yield batch.filter(pc.invert(pc.is_in(pa.arange(start, start + len(batch)), refused)))
            start += len(batch)

    def _ready(self, item: Batch | Tally) -> tuple[Batch | Tally, pa.Table, Any]:
        if isinstance(item, Tally):
            return item, None, None
        data = item.data
        for companion in self._companions:
            data = companion.extend(data, item)
        return item, data, self._publication.encode(data)

    def _write(self, batch: Batch, data: pa.Table, encoded: Any) -> None:
        publication, report = self._publication, self._report
        try:
            with report.working_on("load"):
                refusals = publication.write(data, encoded, report.rejects_left)
        finally:
            report.rows_loaded = 0 if self._layout.rolls_back else publication.rows_written
            for companion in self._companions:
                companion.tried(batch)
        self._refused += [self._rows + refusal.position for refusal in refusals]
        self._rows += len(batch)
        for companion in self._companions:
            companion.wrote(batch, refusals)
        if refusals:
            self._account_for(Tally(rejected=_refused(batch, refusals)))


def _cut(items: Iterable[Batch | Tally], size: int) -> Iterator[Batch | Tally]:
    """Into batches of so many rows, but for the last."""
    rest = None
    for item in items:
        if isinstance(item, Tally):
            yield item
            continue
        if rest:
            item = Batch(pa.concat_tables([rest.data, item.data]), pa.concat_tables([rest.identity, item.identity]))
        pieces = [Batch(item.data[n : n + size], item.identity[n : n + size]) for n in range(0, len(item), size)]
        rest = pieces.pop() if len(pieces[-1]) < size else None
        yield from pieces
    if rest:
        yield rest


def _refused(batch: Batch, refusals: list[Refusal]) -> SetAside:
    refusals = sorted(refusals, key=lambda refusal: refusal.position)
    rows = [refusal.position for refusal in refusals]
    taken = Batch(batch.data.take(rows), batch.identity.take(rows))
    reasons = [[Reason(refusal.column, refusal.cause)] for refusal in refusals]
    return SetAside(reasons, taken, taken.data, [refusal.detail for refusal in refusals])

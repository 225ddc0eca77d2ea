"""Reads the record and the cursor of each row from its cells."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any
from uuid import UUID

import pyarrow as pa
import pyarrow.compute as pc

from connections.connectors.base.batch import SourceBatch
from connections.connectors.base.changes import Part
from connections.connectors.base.source import Pick
from connections.connectors.base.types import Kind
from jobs.engine.conversion.columns import convert
from jobs.engine.conversion.values import Rule
from jobs.engine.digests import digests
from jobs.engine.feeds import Found, SourceFeed, Way
from jobs.engine.flow.sheet import rows_in
from jobs.engine.incremental.reading import Span, is_within
from jobs.engine.incremental.records import NAMELESS
from jobs.engine.incremental.scale import Scale
from jobs.engine.incremental.state import TAIL
from jobs.engine.key_texts import spelt, values_in
from jobs.engine.mapping import MappedColumn


class Fields:
    """A mapping, some of whose columns name each row's record, and one of which may be its cursor."""

    def __init__(
        self, mapping: Sequence[MappedColumn], record: Sequence[MappedColumn], cursor: MappedColumn | None, scale: Scale
    ) -> None:
        self.mapping, self._scale = mapping, scale
        self._record = [mapping.index(each) for each in record]
        self._cursor = mapping.index(cursor) if cursor else None
        self._rules = [Rule(each.column_type, scale.zone, each.partial_dates == "start") for each in mapping]

    def read(self, feed: SourceFeed, span: Span = (None, None), listed: pa.Array | None = None) -> Found:
        def read_part(picks: Sequence[Pick]) -> Iterator[SourceBatch]:
            assert self._cursor is not None
            since, until = (None if each is None else self._scale.bound(each) for each in span)
            key, values = [picks[n] for n in self._record], None if listed is None else self._values(listed)
            return feed.source.read_part(
                feed.text, feed.runs, picks, Part(key, picks[self._cursor], since, until, values)
            )

        way = Way(partial(feed.source.describe_part, feed.text, feed.runs), read_part)
        return feed.read(self.mapping, None if self._cursor is None else way)

    def tracked(self, batch: SourceBatch) -> tuple[SourceBatch, pa.Array]:
        """With its records, and the cursor of each row. One with no record is rejected, and goes by its content."""
        at = pa.nulls(len(batch), pa.int64())
        if self._cursor is not None:
            at = self._scale.numbers(convert(batch.cells[self._cursor].values, self._rules[self._cursor])[0])
        records = spelt([convert(batch.cells[n].values, self._rules[n])[0] for n in self._record])
        if not records.null_count:
            return replace(batch, tracked=records), at
        names = ", ".join(self.mapping[n].column for n in self._record)
        problems = dict.fromkeys(rows_in(records.is_null()), f"has no usable {names}, by which to find it again")
        by_content = pc.binary_join_element_wise(NAMELESS, _digests(batch).cast(pa.string()), "")
        return replace(batch, tracked=pc.coalesce(records, by_content), problems=problems | batch.problems), at

    def _values(self, records: pa.Array) -> list[tuple[Any, ...]]:
        columns = []
        for texts, number in zip(zip(*map(values_in, records.to_pylist()), strict=True), self._record, strict=True):
            values = convert(pa.array(texts, pa.string()), self._rules[number])[0].to_pylist()
            is_uuid = self._rules[number].type.kind is Kind.UUID
            columns.append([UUID(bytes=each) for each in values] if is_uuid else values)
        return list(zip(*columns, strict=True))


def records_of(batch: SourceBatch) -> pa.Array:
    assert batch.tracked is not None
    return batch.tracked


def window_of(batch: SourceBatch, at: pa.Array, span: Span) -> pa.Table:
    inside = is_within(at, span)
    batch = batch.filter(inside)
    return pa.table([batch.tracked, at.filter(inside), _digests(batch)], schema=TAIL)


def _digests(batch: SourceBatch) -> pa.Array:
    beside = (each for cells in batch.cells for each in (cells.units, cells.status) if each is not None)
    return digests([*(cells.values for cells in batch.cells), *beside])

"""Finds changes at a source that lists them, and then reads those records."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import cast

import pyarrow as pa

from connections.connectors.base.batch import SourceBatch
from connections.connectors.base.source import Pick
from connections.connectors.base.types import Kind
from jobs.engine.digests import digests
from jobs.engine.feeds import Found, SourceFeed
from jobs.engine.incremental.options import Incremental
from jobs.engine.incremental.reading import ChangeReader, Findings, Span, differing, within
from jobs.engine.incremental.scale import Scale
from jobs.engine.incremental.state import TAIL
from jobs.engine.key_texts import union
from jobs.engine.mapping import MappedColumn


class LogReader(ChangeReader):
    def __init__(self, feed: SourceFeed, mapping: Sequence[MappedColumn], options: Incremental, noun: str) -> None:
        self.noun, self.options, self.scale = noun, options, Scale(Kind.TIMESTAMP, feed.source.surroundings.zone)
        self._feed, self._mapping = feed, mapping
        self._log = feed.source.change_log(feed.text, feed.runs)

    def everything(self, findings: Findings) -> Found:
        # Before the rows, so that whatever changes while they are read is a change to the next run.
        clock, newest = self._feed.source.clock(), self._log.newest()
        highest = self.scale.read(newest.isoformat()) if newest else None
        since = self.scale.since(self.scale.advanced(None, highest, clock), self.options)
        self._advance(findings, self._listed((since, None)), clock)
        return self._feed.read(self._mapping, lambda picks: self._log.read(picks, None))

    def changes(self, findings: Findings, backfill: Span | None, again: pa.Array) -> Found:
        clock, span = self._feed.source.clock(), (self.scale.since(findings.marks.cursor, self.options), None)
        window = self._listed(span)
        backfilled = [self._listed(backfill)["record"]] if backfill else []
        records = union([differing(window, within(findings.tail, span)), again, *backfilled])
        self._advance(findings, window, clock)
        findings.replaced = union([findings.replaced, records])

        def read(picks: Sequence[Pick]) -> Iterator[SourceBatch]:
            return self._log.read(picks, records.to_pylist())

        return self._feed.read(self._mapping, read) if len(records) else ([], iter(()))

    def selected(self, among: pa.Array | None) -> Iterator[pa.Array]:
        return self._log.selected(None if among is None else among.to_pylist())

    def _listed(self, span: Span) -> pa.Table:
        since, until = (None if each is None else cast(datetime, self.scale.bound(each)) for each in span)
        parts = [TAIL.empty_table()]
        for listed in self._log.changed(since, until):
            record, version, at = (listed[name].combine_chunks() for name in ("record", "version", "at"))
            numbers = self.scale.numbers(at.cast(pa.timestamp("us", "UTC")))
            parts.append(within(pa.table([record, numbers, digests([version])], schema=TAIL), span))
        return pa.concat_tables(parts).group_by(TAIL.names, use_threads=False).aggregate([]).select(TAIL.names)

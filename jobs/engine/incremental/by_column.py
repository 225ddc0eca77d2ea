"""Finds changes by a mapped column that rises with each. What the source cannot leave out is left out here."""

import pickle
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from datetime import date
from itertools import chain

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from connections.connectors.base.batch import SourceBatch
from connections.connectors.base.changes import Clock
from connections.connectors.base.control import read_ahead
from connections.connectors.base.errors import Safeguard
from connections.connectors.base.source import Values
from connections.connectors.base.spool import Spool
from jobs.engine.binding import BoundColumn
from jobs.engine.feeds import Found, SourceFeed
from jobs.engine.incremental.fields import Fields, records_of, window_of
from jobs.engine.incremental.layout import CursorColumns
from jobs.engine.incremental.options import DeletedKeys, Incremental
from jobs.engine.incremental.reading import ChangeReader, Findings, Span, differing, is_within, within
from jobs.engine.incremental.records import named
from jobs.engine.incremental.scale import Scale
from jobs.engine.incremental.state import TAIL
from jobs.engine.key_texts import NO_KEYS, union, without
from jobs.engine.mapping import MappedColumn
from jobs.engine.piles import Pile

OpenFeed = Callable[[str, Sequence[Values]], SourceFeed]


class ColumnReader(ChangeReader):
    """Each read has a feed of its own, and the first is the job's. A record with several rows needs `whole_records`."""

    def __init__(
        self,
        feed: SourceFeed,
        open_feed: OpenFeed,
        mapping: Sequence[MappedColumn],
        options: Incremental,
        columns: CursorColumns,
        whole_records: bool,
    ) -> None:
        self.options, self.scale = options, Scale(columns.cursor.column_type.kind, feed.source.surroundings.zone)
        self._unread: SourceFeed | None = feed
        self._open_feed, self._columns, self._resources = open_feed, columns, ExitStack()
        self._text, self._runs = feed.text, feed.runs
        self._rows = Fields(mapping, columns.record, columns.cursor, self.scale)
        # A parameter narrows the rows, and knows nothing of records.
        self._wants_single_rows = whole_records and bool(options.parameter)

    def close(self) -> None:
        self._resources.close()

    def _next_feed(self, runs: Sequence[Values]) -> SourceFeed:
        feed, self._unread = self._unread, None
        if feed is None:
            return self._resources.enter_context(closing(self._open_feed(self._text, runs)))
        feed.runs = runs
        return feed

    def everything(self, findings: Findings) -> Found:
        feed = self._next_feed(self._runs)
        clock = feed.source.start_clock()
        bound, batches = feed.read(self._rows.mapping)
        return bound, self._watched(batches, findings, clock)

    def _watched(self, batches: Iterator[SourceBatch], findings: Findings, clock: Clock) -> Iterator[SourceBatch]:
        """Only the rows near the highest value so far can end up in the tail."""
        with closing(Pile()) as records:
            for batch, at in map(self._rows.tracked, batches):
                cursor = self.scale.advanced(findings.marks.cursor, pc.max(at).as_py(), clock())
                near = window_of(batch, at, (self.scale.since(cursor, self.options), None))
                self._advance(findings, pa.concat_tables([findings.tail, near]), clock)
                if self._wants_single_rows:
                    records.add(pa.table({"record": batch.tracked}))
                yield batch
            for part in records.parts(["record"]):
                self._check_single(part["record"])

    def changes(self, findings: Findings, backfill: Span | None, again: pa.Array) -> Found:
        span = (self.scale.since(findings.marks.cursor, self.options), None)
        feed = self._next_feed(self._runs_from(span[0]))
        clock = feed.source.start_clock()
        bound, window, spool = self._spooled(feed, span)
        taken = differing(window, within(findings.tail, span))
        self._advance(findings, window, clock)
        parts: list[Iterator[SourceBatch]] = [_chosen(spool, taken, findings)]
        if backfill:
            _, window, spool = self._spooled(self._next_feed(self._runs_from(backfill[0])), backfill)
            parts.append(_chosen(spool, ranged := without(union([window["record"]]), taken), findings))
            taken = union([taken, ranged])
        wanted = without(named(again), taken)
        parts.append(batch.filter(pc.is_in(batch.tracked, wanted)) for batch in self._listed(self._rows, wanted))
        findings.replaced = union([findings.replaced, taken, wanted])
        return bound, chain(*parts)

    def _spooled(self, feed: SourceFeed, span: Span) -> tuple[list[BoundColumn], pa.Table, Spool]:
        """With the window of the rows in the span, by which their records are chosen."""
        bound, batches = self._rows.read(feed, span)
        spool, parts = self._resources.enter_context(closing(Spool())), [TAIL.empty_table()]
        for batch, at in map(self._rows.tracked, read_ahead([batches], feed.control)):
            parts.append(window_of(batch, at, span))
            spool.append(pickle.dumps(batch, pickle.HIGHEST_PROTOCOL))
        window = pa.concat_tables(parts)
        if self._wants_single_rows:
            self._check_single(window["record"])
        return bound, window, spool

    def selected(self, among: pa.Array | None) -> Iterator[pa.Array]:
        record, cursor = self._columns.record, self._columns.cursor
        fields = Fields([*record, *([] if cursor in record else [cursor])], record, cursor, self.scale)
        return (batch.tracked for batch in self._listed(fields, among))

    def _listed(self, fields: Fields, records: pa.Array | None) -> Iterator[SourceBatch]:
        if records is None or len(records):
            with closing(self._open_feed(self._text, self._runs)) as feed:
                for batch in fields.read(feed, listed=records)[1]:
                    yield fields.tracked(batch)[0]

    def named_as_deleted(self, findings: Findings) -> pa.Array:
        deleted = self.options.deletes
        assert isinstance(deleted, DeletedKeys)
        mapping = self._columns.of_deleted(deleted)
        record, cursor = mapping[: len(self._columns.record)], mapping[-1] if deleted.cursor else None
        fields, marks = Fields(mapping, record, cursor, self.scale), findings.marks
        span, found, reached = (self.scale.since(marks.deletions, self.options), None), [NO_KEYS], marks.deletions
        with closing(self._open_feed(deleted.text, self._runs)) as feed:
            clock = feed.source.start_clock()
            for batch, at in map(fields.tracked, fields.read(feed, span)[1]):
                found += [] if findings.is_full else [records_of(batch).filter(is_within(at, span))]
                reached = self.scale.advanced(reached, pc.max(at).as_py(), clock())
        findings.marks = msgspec.structs.replace(marks, deletions=reached)
        return named(union(found))

    def _runs_from(self, since: int | None) -> Sequence[Values]:
        if since is None or not self.options.parameter:
            return self._runs
        name, written = self.options.parameter, self.scale.written(since)
        return [each if self._starts_after(each[name], since) else {**each, name: written} for each in self._runs]

    def _starts_after(self, own: object, since: int) -> bool:
        """No look-back or backfill may reach rows that the set's own value keeps out of a full reload."""
        try:
            return self.scale.read(own.isoformat() if isinstance(own, date) else str(own)) >= since
        except ValueError:
            return False

    def _check_single(self, records: pa.ChunkedArray) -> None:
        records = named(records)
        if len(pc.unique(records)) < len(records):
            names = ", ".join(each.column for each in self._columns.record)
            raise Safeguard(
                f"The source has several rows with the same {names}. Asked by {self.options.parameter}, it would give "
                "only the changed ones, and the others would be lost. Use a key that tells its rows apart."
            )


def _chosen(spool: Spool, records: pa.Array, findings: Findings) -> Iterator[SourceBatch]:
    with closing(spool):
        for batch in map(pickle.loads, spool):
            is_chosen = pc.is_in(batch.tracked, records)
            findings.rows_unchanged += is_chosen.false_count
            yield batch.filter(is_chosen)

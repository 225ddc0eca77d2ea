"""Runs one step: read, transform, and publish all rows or none. Reading, transforming and writing overlap."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing
from itertools import chain
from typing import Any, TypeVar

import pyarrow as pa

from connections.connectors.base.batch import Batch, SourceBatch
from connections.connectors.base.control import Control, read_ahead
from connections.connectors.base.errors import Safeguard
from connections.connectors.base.source import Values
from connections.connectors.base.spool import Spool
from connections.connectors.base.target import Action, Layout, Publication, Refusal, TargetColumn
from connections.connectors.base.types import Kind
from connections.connectors.registry import kind_named
from jobs.engine.checks import column_problems
from jobs.engine.feeds import SourceFeed
from jobs.engine.flow.flow import Flow
from jobs.engine.flow.opening import Occasion, opened_flow
from jobs.engine.flow.tally import SetAside, Tally
from jobs.engine.job_parameters import divided, job_shape
from jobs.engine.mapping import MappedColumn
from jobs.engine.parameters import resolve
from jobs.engine.rejects_table import RejectsTable
from jobs.engine.report import Reason, Report
from jobs.engine.step import Step

T = TypeVar("T")

# Rows are written as they arrive only from a source that gives this many so soon. Behind a slower one
# the transaction would stay open for long, holding up other writers and the database's housekeeping.
FAST_SOURCE_ROWS = 30_000
FAST_SOURCE_SECONDS = 2.0

# Enough to keep reading while the table's old rows are deleted. A batch comes with two tallies.
_ITEMS_AHEAD = 24


def suggest_mapping(step: Step, control: Control, report: Report) -> tuple[list[MappedColumn], bool]:
    """The mapping, and whether there was anything to go by."""
    with report.working_on("source"), closing(_feed(step, _values(step)[0], control, report)) as feed:
        return feed.suggest()


def run_step(
    step: Step,
    control: Control,
    report: Report,
    before_commit: Callable[[], None],
    before_lasting_write: Callable[[], None] = lambda: None,
) -> None:
    """Returns once the rows are committed.

    Until `before_lasting_write` is called, any exception but `OutcomeUnknown` means that nothing changed.
    """
    with ExitStack() as resources:
        load = _Load(step, control, report, resources)
        load.prepare()
        load.read()
        publication = load.write(before_lasting_write)
        load.enter("committing")
        before_commit()
        counts = {"rows_loaded": publication.rows_written, "rows_replaced": publication.rows_replaced}
        with report.working_on("load"):
            publication.commit(report.counts | counts)
    report.rows_loaded, report.rows_replaced = publication.rows_written, publication.rows_replaced


class _Load:
    def __init__(self, step: Step, control: Control, report: Report, resources: ExitStack) -> None:
        self._step, self._control, self._report, self._resources = step, control, report, resources
        self._action = step.parameter_set.action
        self._rejects_table: RejectsTable | None = None

    def prepare(self) -> None:
        """Finds whatever is wrong with the transforms or the table before the source is contacted."""
        step, report = self._step, self._report
        self._runs, values = _values(step)
        report.error_limit = step.parameter_set.error_limit
        occasion = Occasion(step.library, step.surroundings, step.now, values, self._control, report.warn)
        with report.working_on("transform"):
            # Apart, each transform has a time of its own.
            options: dict[str, Any] = {"error_limit": report.error_limit, "fuses": not step.dry_run}
            opened = opened_flow(step.job.recipe, occasion, meanwhile=self._load_connectors, **options)
            self._flow = flow = self._resources.enter_context(opened)
        report.measures, report.columns = flow.measures, _lineage(flow)
        if problems := column_problems(step.job, step.destination.connection, flow.columns):
            raise Safeguard(f"The job's {problems[0].location[0]} cannot be used. {problems[0].message}")
        self._columns = step.job.target_columns(flow.columns)
        with report.working_on("load"):
            self._layout = self._target.prepare(self._columns)
            if table := step.job.rejects_table_name:
                rejects = RejectsTable(step, table, flow.builder.hides_values)
                self._rejects_table = self._resources.enter_context(closing(rejects))
                rejects.prepare(self._control)
        _warn_about(self._layout, self._columns, report)
        flow.aim(self._layout.columns, merges=self._action is Action.MERGE)

    def _load_connectors(self) -> None:
        self._target = self._step.destination.open(self._control)
        _ = kind_named(self._step.source.type).source_class

    def read(self) -> None:
        """Until the source ends, or the rows may be written as they come."""
        step, report = self._step, self._report
        self.enter("reading")
        with report.working_on("transform"):
            self._flow.start()
        self._spool = self._resources.enter_context(closing(Spool()))
        self._feed = feed = self._resources.enter_context(closing(_feed(step, self._runs, self._control, report)))
        with report.working_on("source"):
            bound, batches = feed.read(step.job.mapping)
        if feed.unmapped:
            report.warn(f"Not loaded, because the mapping leaves them out: {', '.join(feed.unmapped)}.")
        transformed = _taken(self._flow.run(bound, _from_source(batches, report)), report.working_on("transform"))
        self._items = read_ahead([transformed], feed.control, _ITEMS_AHEAD)
        if not step.dry_run:
            self._hold_back()

    def _hold_back(self) -> None:
        # REPLACE removes the old rows of every key first.
        may_stream = self._layout.writes_unseen and self._action is not Action.REPLACE
        deadline = time.monotonic() + FAST_SOURCE_SECONDS
        for item in self._items:
            if isinstance(item, Tally):
                self._account_for(item)
                continue
            self._spool.append(item.to_bytes())
            is_fast = self._report.rows_read >= FAST_SOURCE_ROWS and time.monotonic() < deadline
            if may_stream and (is_fast or self._flow.waits_for_all_rows):
                return

    def write(self, before_lasting_write: Callable[[], None]) -> Publication:
        step, report = self._step, self._report
        self.enter("waiting for the table")
        with report.working_on("load"):
            opened = self._target.publish(self._columns, self._layout, rehearsal=step.dry_run)
            publication = self._resources.enter_context(opened)
        if not (self._layout.rolls_back or step.dry_run):
            before_lasting_write()
        self.enter("loading")
        if self._action is Action.REPLACE:
            with report.working_on("load"):
                for batch in map(Batch.from_bytes, self._spool):
                    publication.remove(batch.data.select([column.name for column in self._columns if column.in_key]))
        try:
            self._write_rows(publication)
        finally:
            for warning in publication.warnings:
                report.warn(warning)
        report.rows_unchanged += publication.rows_unchanged
        report.check_totals(publication.rows_written)
        if not step.parameter_set.allow_empty:
            self._refuse_emptying(publication)
        if self._rejects_table:
            with report.working_on("load"):
                self._rejects_table.write(publication)
        report.follow_up = None if step.dry_run else self._feed.source.follow_up()
        return publication

    def _refuse_emptying(self, publication: Publication) -> None:
        replaced, advice = publication.rows_replaced, "If that is right, set allow_empty: true on the parameter set."
        if replaced and not publication.rows_written:
            raise Safeguard(f"There are no rows to load, and {replaced:,} would be removed from the table. {advice}")
        if replaced and (measure := self._flow.made_of_nothing):
            raise Safeguard(f"No row reached {measure}, and its result would replace what is in the table. {advice}")

    def _write_rows(self, publication: Publication) -> None:
        report, size = self._report, self._layout.rows_per_write
        items = chain(map(Batch.from_bytes, self._spool), self._items)
        encoded = (
            (item, None if isinstance(item, Tally) else publication.encode(item.data))
            for item in (_cut(items, size) if size else items)
        )
        for item, ready in read_ahead([encoded], self._feed.control, 3):
            if isinstance(item, Tally):
                self._account_for(item)
                continue
            try:
                with report.working_on("load"):
                    refusals = publication.write(item.data, ready, report.rejects_left)
            finally:
                report.rows_loaded = 0 if self._layout.rolls_back else publication.rows_written
            if refusals:
                self._account_for(Tally(rejected=_refused(item, refusals)))
        with report.working_on("load"):
            publication.complete()

    def _account_for(self, tally: Tally) -> None:
        if tally.rejected:
            self._feed.source.note_rejects(tally.rejected.numbers)
            if self._rejects_table:
                self._rejects_table.add(tally.rejected)
        self._report.take(tally)

    def enter(self, phase: str) -> None:
        report = self._report
        report.phase = phase
        self._control.note(phase.capitalize() + (f" ({report.rows_read:,} read)." if report.rows_read else "."))


def _values(step: Step) -> tuple[list[Values], Values]:
    runs = resolve(step.parameter_set, job_shape(step.job, step.source, step.library), step.overrides, step.now)
    return divided(runs, step.job, step.source, step.library)


def _feed(step: Step, runs: list[Values], control: Control, report: Report) -> SourceFeed:
    feed = SourceFeed(step.source, step.job.text, runs, step.surroundings, control, report.warn)
    action = step.parameter_set.action
    feed.source.take_up(adds_rows=action is Action.KEEP or action.needs_key, loaded=step.loaded)
    return feed


def _lineage(flow: Flow) -> list[tuple[str, str, list[str]]]:
    mapped = {column.number: column.name for column in flow.mapped}
    return [
        (each.name, str(each.type), [mapped[n] for n in sorted(each.sources) if n in mapped]) for each in flow.columns
    ]


def _warn_about(layout: Layout, columns: list[TargetColumn], report: Report) -> None:
    if layout.unmapped:
        report.warn(f"The table has columns that the mapping leaves empty: {', '.join(layout.unmapped)}.")
    for column, stored in zip(columns, layout.columns, strict=True):
        if stored.type.kind is Kind.STRING and column.type.kind is not Kind.STRING:
            report.warn(f'The table keeps "{column.name}" as text. A run with the action DROP makes it {column.type}.')


def _taken(items: Iterator[T], timed: Callable[[Callable[..., T | None]], Callable[..., T | None]]) -> Iterator[T]:
    take = timed(next)
    while (item := take(items, None)) is not None:
        yield item


def _from_source(batches: Iterator[SourceBatch], report: Report) -> Iterator[SourceBatch]:
    return _taken(batches, lambda take: report.apart_from("transform")(report.working_on("source")(take)))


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

"""Runs one step: read, transform, and publish all rows or none. Reading, transforming and writing overlap."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing
from functools import cached_property
from typing import Any, TypeVar

import pyarrow as pa

from connections.connectors.base.batch import Batch, SourceBatch
from connections.connectors.base.control import Control, read_ahead
from connections.connectors.base.errors import Safeguard, Skipped, StepError
from connections.connectors.base.target import Action, Layout, Publication, TargetColumn
from connections.connectors.base.types import Kind
from connections.connectors.registry import kind_named
from jobs.engine.alarms import Watch
from jobs.engine.checks import column_problems
from jobs.engine.companions import Companion, Held
from jobs.engine.flow.flow import Flow
from jobs.engine.flow.opening import Occasion, opened_flow
from jobs.engine.flow.tally import Tally
from jobs.engine.incremental.layout import incremental_problems
from jobs.engine.incremental.opening import IncrementalLoad
from jobs.engine.keeping.options import Phase
from jobs.engine.keeping.transformed import KeptRecipe, Tap
from jobs.engine.key_texts import NO_KEYS
from jobs.engine.mapping import MappedColumn
from jobs.engine.reducer.reducing import Reducer
from jobs.engine.rejects_table import RejectsTable
from jobs.engine.replacing import KeyRemoval, Wholeness
from jobs.engine.report import Report
from jobs.engine.statistics import recording
from jobs.engine.step import Step
from jobs.engine.step_values import check_by_lookups, pending, values_of, with_values_found
from jobs.engine.supply import FromCopy, FromSource, Supply
from jobs.engine.writing import Writing

T = TypeVar("T")

# Rows are written as they arrive only from a source that gives this many, or this much, so soon. Behind a slower one
# the transaction would stay open for long, holding up other writers and the database's housekeeping.
FAST_SOURCE_ROWS = 30_000
FAST_SOURCE_BYTES = 8 * 2**20
FAST_SOURCE_SECONDS = 2.0

# Enough to keep reading while the table's old rows are deleted. A batch comes with two tallies.
_ITEMS_AHEAD = 24
_MOST_TRIES = 10


def suggest_mapping(step: Step, control: Control, report: Report) -> tuple[list[MappedColumn], bool]:
    """The mapping, and whether there was anything to go by."""
    with report.working_on("source"), closing(FromSource(step, values_of(step)[0], control, report)) as supply:
        return supply.feed.suggest()


def run_step(
    step: Step,
    control: Control,
    report: Report,
    before_commit: Callable[[], None],
    before_lasting_write: Callable[[], None] = lambda: None,
) -> None:
    """Returns once the rows are committed. Raises `Skipped` if there is nothing to load, or `Paused`.

    Until `before_lasting_write` is called, any exception but `OutcomeUnknown` means that nothing changed.
    """
    try:
        with ExitStack() as resources:
            load = _Load(step, control, report, resources)
            load.prepare()
            load.read()
            load.sift()
            publication = load.write(before_lasting_write)
            load.enter("committing")
            before_commit()
            counts = {"rows_loaded": publication.rows_written, "rows_replaced": publication.rows_replaced}
            with report.working_on("load"):
                publication.commit(report.counts | counts)
    except BaseException:
        report.rows_deleted = 0
        raise
    report.rows_loaded, report.rows_replaced = publication.rows_written, publication.rows_replaced


class _Load:
    def __init__(self, step: Step, control: Control, report: Report, resources: ExitStack) -> None:
        self._step, self._control, self._report, self._resources = step, control, report, resources
        self._action = step.parameter_set.action
        self._companions: list[Companion] = []
        self._incremental: IncrementalLoad | None = None
        self._kept: KeptRecipe | None = None

    def prepare(self) -> None:
        """Finds whatever is wrong with the transforms or the table before the source is contacted, where it can."""
        step, report = self._step, self._report
        report.error_limit = step.parameter_set.error_limit
        self._runs, self._values = values_of(step)
        with report.working_on("source"):
            check_by_lookups(step, [*self._runs, self._values], self._control)
        if step.copy and step.copy.phase is Phase.TRANSFORMED:
            self._kept = KeptRecipe(step.copy)
        elif pending(step) or not step.transforms:
            self._extract()
            if not step.transforms:
                report.rows_read = sum(map(len, self._supply.read()[1]))
                raise Skipped(f"As this run asked, nothing was transformed or loaded. Rows read: {report.rows_read:,}.")
            self._step = with_values_found(step, self._supply, report)
            self._values = values_of(self._step)[1]
        self._open_flow()
        self._watch_and_keep()
        if step.loads:
            self._aim()

    @cached_property
    def _supply(self) -> Supply:
        step, parts = self._step, (self._control, self._report)
        supply = FromCopy(step, step.copy, *parts) if step.copy else FromSource(step, self._runs, *parts)
        return self._resources.enter_context(closing(supply))

    def _extract(self) -> None:
        self.enter("reading")
        with self._report.working_on("source"):
            self._supply.extract()

    def _open_flow(self) -> None:
        step, report = self._step, self._report
        occasion = Occasion(step.library, step.surroundings, step.now, self._values, self._control, report.warn)
        with report.working_on("transform"):
            # Apart, each transform has a time of its own.
            options: dict[str, Any] = {"error_limit": report.error_limit, "fuses": not step.dry_run}
            options["rejects_flagged"] = step.rejects_flagged
            opened = opened_flow(self._kept or step.job.recipe, occasion, meanwhile=self._load_connectors, **options)
            self._flow = flow = self._resources.enter_context(opened)
        report.measures, report.columns = flow.measures, self._kept.head.lineage if self._kept else _lineage(flow)
        problems = column_problems(step.job, step.destination.connection, flow.columns)
        if problems := problems or incremental_problems(step.job, step.source, step.library, flow.columns):
            raise Safeguard(f"The job's {problems[0].location[0]} cannot be used. {problems[0].message}")

    def _load_connectors(self) -> None:
        self._target = self._step.destination.open(self._control)
        _ = kind_named(self._step.source.type).source_class

    def _watch_and_keep(self) -> None:
        """In this order, so that no copy is made of rows that have yet to be decided on."""
        step, flow = self._step, self._flow
        if step.alarms and not (step.rejects_flagged or self._kept):
            self._bring(Watch(step, step.alarms, self._supply, self._report))
        if is_kept := step.keeps(Phase.TRANSFORMED) and not self._kept:
            assert step.keeper
            self._bring(Tap(flow, step.keeper, self._supply, self._report))
        is_whole = step.parameter_set.action is Action.REPLACE and step.tolerates_rejects and not step.job.incremental
        if step.job.key and (is_kept or is_whole):
            flow.identify("key", step.job.key)
        if statistics := step.job.statistics_in_effect:
            flow.identify(recording.FIELD, statistics.key or [flow.columns[0].name])

    def _aim(self) -> None:
        flow = self._flow
        self._columns = self._step.job.stored_columns(flow.columns)
        with self._report.working_on("load"):
            self._layout = self._target.prepare(self._columns)
            self._gather_companions()
        _warn_about(self._layout, self._columns, self._report)
        flow.aim(self._layout.columns[: len(flow.columns)], merges=self._action is Action.MERGE)

    def _gather_companions(self) -> None:
        step, flow = self._step, self._flow
        if step.job.incremental:
            self._incremental = IncrementalLoad(
                step, flow, self._target, self._runs, self._values, self._control, self._report
            )
            self._bring(*self._incremental.companions)
        elif self._action is Action.REPLACE:
            self._bring(*[Wholeness("key", "key")] * step.tolerates_rejects, KeyRemoval(step.job.key))
        if step.job.has_reducer:
            self._bring(Reducer(step, self._target, self._layout, self._control, self._report))
        if (statistics := step.job.statistics_in_effect) and step.open_statistics:
            self._bring(recording.Recording(step.open_statistics, statistics.group, self._deleted_records))
        if table := step.job.rejects_table_name:
            self._bring(rejects := RejectsTable(step, table, flow.builder.hides_values))
            rejects.prepare(self._control)

    def _deleted_records(self) -> pa.Array:
        return self._incremental.tracking.emptied if self._incremental else NO_KEYS

    def _bring(self, *companions: Companion) -> None:
        self._companions += [self._resources.enter_context(closing(each)) for each in companions]

    def read(self) -> None:
        """Until the source ends, or the rows may be written as they come."""
        step, report = self._step, self._report
        self.enter("reading")
        self._held = self._resources.enter_context(closing(Held()))
        with report.working_on("transform"):
            self._flow.start()
        transformed = _taken(self._transformed(), report.working_on("transform"))
        self._items = read_ahead([transformed], self._supply.control, _ITEMS_AHEAD)
        needs_all = not step.loads or any(each.holds_back for each in self._companions)
        if needs_all or not step.dry_run:
            self._hold_back(may_stream=not needs_all and self._layout.writes_unseen)

    def _transformed(self) -> Iterator[Batch | Tally]:
        step, supply, report = self._step, self._supply, self._report
        if self._kept:
            return self._flow.resume(self._kept.items(self._flow))
        with report.working_on("source"):
            if self._incremental:
                assert isinstance(supply, FromSource)
                bound, batches = supply.noting_unmapped(self._incremental.read(supply.feed))
            else:
                if step.keeps(Phase.EXTRACTED) or (step.keeper and step.alarms):
                    supply.extract()
                bound, batches = supply.read()
        return self._flow.run(bound, _from_source(batches, report))

    def _hold_back(self, may_stream: bool) -> None:
        deadline = time.monotonic() + FAST_SOURCE_SECONDS
        for item in self._items:
            if isinstance(item, Tally):
                self._account_for(item)
                continue
            self._held.append(item)
            is_much = self._report.rows_read >= FAST_SOURCE_ROWS or self._held.byte_count >= FAST_SOURCE_BYTES
            is_fast = is_much and time.monotonic() < deadline
            if may_stream and (is_fast or self._flow.waits_for_all_rows):
                return

    def sift(self) -> None:
        with self._report.working_on("load"):
            for companion in self._companions:
                self._hold_instead(companion.sift(self._held))
            if not self._step.loads:
                self._report.check_totals(self._held.rows)
                raise Skipped(f"As this run asked, nothing was loaded. Rows after the transforms: {self._held.rows:,}.")
            reasons = (each.why_idle(self._held) for each in self._companions)
            if not self._supply.awaits_commit and (why := next(filter(None, reasons), "")):
                self._report.check_totals(0)
                raise Skipped(why)

    def _hold_instead(self, items: Iterable[Batch | Tally] | None) -> None:
        if items is not None:
            with closing(self._held):
                self._held = self._resources.enter_context(closing(Held()))
                for item in items:
                    self._account_for(item) if isinstance(item, Tally) else self._held.append(item)

    def write(self, before_lasting_write: Callable[[], None]) -> Publication:
        step, report = self._step, self._report
        publication = self._written(before_lasting_write)
        report.rows_unchanged += publication.rows_unchanged
        report.check_totals(publication.rows_written)
        if not step.parameter_set.allow_empty:
            self._refuse_emptying(publication)
        with report.working_on("load"):
            for companion in self._companions:
                companion.complete(publication)
        report.follow_up = None if step.dry_run else self._supply.follow_up()
        return publication

    def _written(self, before_lasting_write: Callable[[], None]) -> Publication:
        """A refused row has cost its key the old rows, so the load is undone and made again without that key."""
        step, report = self._step, self._report
        wholeness = next((each for each in self._companions if isinstance(each, Wholeness)), None)
        for _ in range(_MOST_TRIES):
            with ExitStack() as attempt:
                self.enter("waiting for the table")
                with report.working_on("load"):
                    opened = self._target.publish(self._columns, self._layout, rehearsal=step.dry_run)
                    publication = attempt.enter_context(opened)
                if not (self._layout.rolls_back or step.dry_run):
                    before_lasting_write()
                self.enter("loading")
                writing = Writing(publication, self._layout, self._companions, report, self._account_for)
                writing.run(self._held, self._items, self._supply.control)
                if not (wholeness and writing.has_refusals and self._layout.rolls_back):
                    self._resources.push(attempt.pop_all())
                    return publication
            self._hold_instead(writing.accepted(self._held))
            self._hold_instead(wholeness.sift(self._held))
        raise StepError("The table refuses other rows each time that those of a refused key are left out.")

    def _refuse_emptying(self, publication: Publication) -> None:
        replaced, advice = publication.rows_replaced, "If that is right, set allow_empty: true on the parameter set."
        if replaced and not publication.rows_written:
            raise Safeguard(f"There are no rows to load, and {replaced:,} would be removed from the table. {advice}")
        if replaced and (measure := self._flow.made_of_nothing):
            raise Safeguard(f"No row reached {measure}, and its result would replace what is in the table. {advice}")

    def _account_for(self, tally: Tally) -> None:
        if tally.rejected:
            is_numbered = self._incremental is None or self._incremental.keeps_order
            self._supply.note_rejects(tally.rejected.numbers if is_numbered else [None])
        for companion in self._companions:
            companion.take(tally)
        self._report.take(tally)

    def enter(self, phase: str) -> None:
        report = self._report
        report.phase = phase
        self._control.note(phase.capitalize() + (f" ({report.rows_read:,} read)." if report.rows_read else "."))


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

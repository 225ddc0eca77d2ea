"""Puts together the parts of one step: its supply of rows, their flow, the target, and the companions."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from functools import cached_property
from typing import Any, TypeVar

import pyarrow as pa

from connections.connectors.base.batch import Batch, SourceBatch
from connections.connectors.base.control import Control
from connections.connectors.base.errors import Safeguard, Skipped
from connections.connectors.base.target import Action, Layout, TargetColumn
from connections.connectors.base.types import Kind
from connections.connectors.registry import kind_named
from jobs.engine.alarms import Watch
from jobs.engine.checks import column_problems
from jobs.engine.companions import Companion
from jobs.engine.flow.flow import Flow
from jobs.engine.flow.opening import Occasion, opened_flow
from jobs.engine.flow.tally import Tally
from jobs.engine.incremental.layout import incremental_problems
from jobs.engine.incremental.opening import IncrementalLoad
from jobs.engine.keeping.options import Phase
from jobs.engine.keeping.transformed import KeptRecipe, Tap
from jobs.engine.key_texts import NO_KEYS
from jobs.engine.reducer.reducing import Reducer
from jobs.engine.rejects_table import RejectsTable
from jobs.engine.replacing import KeyRemoval, Wholeness
from jobs.engine.report import Report
from jobs.engine.statistics import recording
from jobs.engine.step import Step
from jobs.engine.step_values import check_by_lookups, pending, values_of, with_values_found
from jobs.engine.supply import FromCopy, FromSource, Supply

T = TypeVar("T")


class Assembly:
    """Its parts are closed with `resources`."""

    def __init__(self, step: Step, control: Control, report: Report, resources: ExitStack) -> None:
        self.step, self.control, self.report, self.resources = step, control, report, resources
        self.companions: list[Companion] = []
        self._action = step.parameter_set.action
        self._incremental: IncrementalLoad | None = None
        self._kept: KeptRecipe | None = None

    def prepare(self) -> None:
        """Finds whatever is wrong with the transforms or the table before the source is contacted, where it can."""
        step, report = self.step, self.report
        report.error_limit = step.parameter_set.error_limit
        self._runs, self._values = values_of(step)
        with report.working_on("source"):
            check_by_lookups(step, [*self._runs, self._values], self.control)
        if step.copy and step.copy.phase is Phase.TRANSFORMED:
            self._kept = KeptRecipe(step.copy)
        elif pending(step) or not step.transforms:
            self._extract()
            if not step.transforms:
                report.rows_read = sum(map(len, self.supply.read()[1]))
                raise Skipped(f"As this run asked, nothing was transformed or loaded. Rows read: {report.rows_read:,}.")
            self.step = with_values_found(step, self.supply, report)
            self._values = values_of(self.step)[1]
        self._open_flow()
        self._watch_and_keep()
        if step.loads:
            self._aim()

    @cached_property
    def supply(self) -> Supply:
        step, parts = self.step, (self.control, self.report)
        supply = FromCopy(step, step.copy, *parts) if step.copy else FromSource(step, self._runs, *parts)
        return self.resources.enter_context(closing(supply))

    def _extract(self) -> None:
        self.enter("reading")
        with self.report.working_on("source"):
            self.supply.extract()

    def _open_flow(self) -> None:
        step, report = self.step, self.report
        occasion = Occasion(step.library, step.surroundings, step.now, self._values, self.control, report.warn)
        with report.working_on("transform"):
            # Apart, each transform has a time of its own.
            options: dict[str, Any] = {"error_limit": report.error_limit, "fuses": not step.dry_run}
            options["rejects_flagged"] = step.rejects_flagged
            opened = opened_flow(self._kept or step.job.recipe, occasion, meanwhile=self._load_connectors, **options)
            self.flow = flow = self.resources.enter_context(opened)
        report.measures, report.columns = flow.measures, self._kept.head.lineage if self._kept else _lineage(flow)
        problems = column_problems(step.job, step.destination.connection, flow.columns)
        if problems := problems or incremental_problems(step.job, step.source, step.library, flow.columns):
            raise Safeguard(f"The job's {problems[0].location[0]} cannot be used. {problems[0].message}")

    def _load_connectors(self) -> None:
        self.target = self.step.destination.open(self.control)
        _ = kind_named(self.step.source.type).source_class

    def _watch_and_keep(self) -> None:
        """In this order, so that no copy is made of rows that have yet to be decided on."""
        step, flow = self.step, self.flow
        if step.alarms and not (step.rejects_flagged or self._kept):
            self._bring(Watch(step, step.alarms, self.supply, self.report))
        if is_kept := step.keeps(Phase.TRANSFORMED) and not self._kept:
            assert step.keeper
            self._bring(Tap(flow, step.keeper, self.supply, self.report))
        is_whole = step.parameter_set.action is Action.REPLACE and step.tolerates_rejects and not step.job.incremental
        if step.job.key and (is_kept or is_whole):
            flow.identify("key", step.job.key)
        if statistics := step.job.statistics_in_effect:
            flow.identify(recording.FIELD, statistics.key or [flow.columns[0].name])

    def _aim(self) -> None:
        flow = self.flow
        self.columns = self.step.job.stored_columns(flow.columns)
        with self.report.working_on("load"):
            self.layout = self.target.prepare(self.columns)
            self._gather_companions()
        _warn_about(self.layout, self.columns, self.report)
        flow.aim(self.layout.columns[: len(flow.columns)], merges=self._action is Action.MERGE)

    def _gather_companions(self) -> None:
        step, flow = self.step, self.flow
        if step.job.incremental:
            self._incremental = IncrementalLoad(
                step, flow, self.target, self._runs, self._values, self.control, self.report
            )
            self._bring(*self._incremental.companions)
        elif self._action is Action.REPLACE:
            self._bring(*[Wholeness("key", "key")] * step.tolerates_rejects, KeyRemoval(step.job.key))
        if step.job.has_reducer:
            self._bring(Reducer(step, self.target, self.layout, self.control, self.report))
        if (statistics := step.job.statistics_in_effect) and step.open_statistics:
            self._bring(recording.Recording(step.open_statistics, statistics.group, self._deleted_records))
        if table := step.job.rejects_table_name:
            self._bring(rejects := RejectsTable(step, table, flow.builder.hides_values))
            rejects.prepare(self.control)

    def _deleted_records(self) -> pa.Array:
        return self._incremental.tracking.emptied if self._incremental else NO_KEYS

    def _bring(self, *companions: Companion) -> None:
        self.companions += [self.resources.enter_context(closing(each)) for each in companions]

    def rows(self) -> Iterator[Batch | Tally]:
        with self.report.working_on("transform"):
            self.flow.start()
        return _taken(self._transformed(), self.report.working_on("transform"))

    def _transformed(self) -> Iterator[Batch | Tally]:
        step, supply, report = self.step, self.supply, self.report
        if self._kept:
            return self.flow.resume(self._kept.items(self.flow))
        with report.working_on("source"):
            if self._incremental:
                assert isinstance(supply, FromSource)
                bound, batches = supply.noting_unmapped(self._incremental.read(supply.feed))
            else:
                if step.keeps(Phase.EXTRACTED) or (step.keeper and step.alarms):
                    supply.extract()
                bound, batches = supply.read()
        return self.flow.run(bound, _from_source(batches, report))

    def account_for(self, tally: Tally) -> None:
        if tally.rejected:
            is_numbered = self._incremental is None or self._incremental.keeps_order
            self.supply.note_rejects(tally.rejected.numbers if is_numbered else [None])
        for companion in self.companions:
            companion.take(tally)
        self.report.take(tally)

    def enter(self, phase: str) -> None:
        report = self.report
        report.phase = phase
        self.control.note(phase.capitalize() + (f" ({report.rows_read:,} read)." if report.rows_read else "."))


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

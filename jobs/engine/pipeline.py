"""Runs one step: read, map, and publish all rows or none. Reading, mapping and writing overlap."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from itertools import chain

from connections.connectors.base.batch import Batch, SourceBatch
from connections.connectors.base.control import Control, read_ahead, stoppable
from connections.connectors.base.errors import Safeguard, StepError
from connections.connectors.base.source import QueryShape, Source
from connections.connectors.base.spool import Spool
from connections.connectors.base.target import Action, Layout, Publication, Refusal, TargetColumn
from connections.connectors.base.types import Kind
from connections.connectors.registry import inspect_query, kind_named
from jobs.engine.binding import BoundColumn, bind, unmapped_columns
from jobs.engine.keys import KeySieve
from jobs.engine.mapper import Mapped, Mapper, set_aside
from jobs.engine.mapping import MappedColumn
from jobs.engine.parameters import resolve
from jobs.engine.report import Reason, Report
from jobs.engine.step import Step
from projects.problems import InvalidDefinition

# Rows are written as they arrive only from a source that gives this many so soon. Behind a slower one
# the transaction would stay open for long, holding up other writers and the database's housekeeping.
FAST_SOURCE_ROWS = 30_000
FAST_SOURCE_SECONDS = 2.0

# Threads wait for each other at every call into Arrow, so batches are large unless the source is slow.
_BATCH_ROWS = 50_000
_BATCH_BYTES = 8 * 2**20
_BATCH_SECONDS = 0.5
# Enough to keep reading while the table's old rows are deleted.
_BATCHES_AHEAD = 8


def suggest_mapping(step: Step, control: Control, report: Report) -> tuple[list[MappedColumn], bool]:
    """The mapping, and whether there was anything to go by."""
    runs = resolve(step.parameter_set, inspect_query(step.job.text, step.source), step.overrides, step.now)
    with report.working_on("source"), _open_source(step, control, report) as source:
        suggested = stoppable(lambda: source.suggest_mapping(step.job.text, runs), control)
    return [MappedColumn.suggested(column) for column in suggested.columns], suggested.is_settled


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
    runs = resolve(step.parameter_set, inspect_query(step.job.text, step.source), step.overrides, step.now)
    if problems := step.job.key_problems():
        raise Safeguard(f"The job's {problems[0].location[0]} cannot be used. {problems[0].message}")
    columns, action = step.job.target_columns(), step.parameter_set.action
    target = step.destination.open(control)
    with report.working_on("load"):
        layout = target.prepare(columns)
    _warn_about(layout, columns, report)
    report.error_limit = step.parameter_set.error_limit

    _enter("reading", report, control)
    with ExitStack() as stack:
        spool = stack.enter_context(closing(Spool()))
        source = stack.enter_context(_open_source(step, control, report))
        with report.working_on("source"):
            bound = _bind(step, source.describe(step.job.text, runs), report)
        report.on_rejects = source.note_rejects
        mapper = Mapper(bound, layout.columns, step.surroundings.zone)
        found = _timed(_regrouped(source.read(step.job.text, runs, [column.pick for column in bound])), report)
        mapped = read_ahead([map(report.working_on("transform")(mapper.map), found)], source.control, _BATCHES_AHEAD)
        sieve = None
        if action is Action.MERGE:
            sieve = stack.enter_context(closing(KeySieve(layout.columns)))
        # By key, no row can be written before all are known.
        if action.needs_key or not step.dry_run:
            _hold_back(mapped, spool, sieve, layout.writes_unseen and not action.needs_key, report)
        held = map(sieve.sift if sieve else Mapped, map(Batch.from_bytes, spool))

        _enter("waiting for the table", report, control)
        with report.working_on("load"):
            publication = stack.enter_context(target.publish(columns, layout, rehearsal=step.dry_run))
        if not (layout.rolls_back or step.dry_run):
            before_lasting_write()
            stack.callback(lambda: setattr(report, "rows_loaded", publication.rows_written))
        _enter("loading", report, control)
        if action is Action.REPLACE:
            with report.working_on("load"):
                for batch in map(Batch.from_bytes, spool):
                    publication.remove(batch.data.select([column.name for column in columns if column.in_key]))
        _write(chain(held, mapped), publication, source.control, report)
        _check_totals(step, publication, report)
        if empty := mapper.empty_columns:
            report.warn(f"No row has a value in: {', '.join(empty)}.")
        _enter("committing", report, control)
        report.follow_up = None if step.dry_run else source.follow_up()
        before_commit()
        counts = {"rows_loaded": publication.rows_written, "rows_replaced": publication.rows_replaced}
        with report.working_on("load"):
            publication.commit(report.counts | counts)
    report.rows_loaded, report.rows_replaced = publication.rows_written, publication.rows_replaced


def _warn_about(layout: Layout, columns: list[TargetColumn], report: Report) -> None:
    if layout.unmapped:
        report.warn(f"The table has columns that the mapping leaves empty: {', '.join(layout.unmapped)}.")
    for column, stored in zip(columns, layout.columns, strict=True):
        if stored.type.kind is Kind.STRING and column.type.kind is not Kind.STRING:
            report.warn(f'The table keeps "{column.name}" as text. A run with the action DROP makes it {column.type}.')


def _write(batches: Iterable[Mapped], publication: Publication, control: Control, report: Report) -> None:
    encoded = ((each, publication.encode(each.batch.data)) for each in batches)
    for each, ready in read_ahead([encoded], control, 1):
        _account_for(each, report)
        if len(each.batch):
            with report.working_on("load"):
                refusals = publication.write(each.batch.data, ready, report.rejects_left)
            _account_for(_refused(each.batch, refusals), report)
    with report.working_on("load"):
        publication.complete()
    report.rows_unchanged += publication.rows_unchanged
    for warning in publication.warnings:
        report.warn(warning)


def _enter(phase: str, report: Report, control: Control) -> None:
    report.phase = phase
    control.note(phase.capitalize() + (f" ({report.rows_read:,} read)." if report.rows_read else "."))


def _bind(step: Step, shape: QueryShape, report: Report) -> list[BoundColumn]:
    try:
        bound = bind(step.job.mapping, shape)
    except InvalidDefinition as error:
        causes = " ".join(problem.message for problem in error.problems)
        raise StepError(f"The mapping no longer fits the query. {causes}") from None
    if unmapped := unmapped_columns(bound, shape):
        report.warn(f"Not loaded, because the mapping leaves them out: {', '.join(unmapped)}.")
    return bound


@contextmanager
def _open_source(step: Step, control: Control, report: Report) -> Iterator[Source]:
    """With a control of its own, so that its threads end with the block, however that ends."""
    reading = Control(control.notes)
    source = kind_named(step.source.type).source_class(step.source, step.surroundings, reading, report.warn)
    try:
        with closing(source), control.on_stop(reading.stop):
            yield source
    finally:
        reading.stop()


def _account_for(mapped: Mapped, report: Report) -> None:
    report.rows_read += mapped.rows_read
    report.rows_unchanged += mapped.rows_unchanged
    if mapped.rejected:
        report.on_rejects(mapped.rejected.rows.identity["number"].to_pylist())
        report.reject(mapped.rejected.reasons, mapped.rejected.spell_out)


def _hold_back(
    mapped: Iterator[Mapped], spool: Spool, sieve: KeySieve | None, may_stream: bool, report: Report
) -> None:
    """Reads on until the source ends, or proves fast enough to be written as it is read."""
    deadline = time.monotonic() + FAST_SOURCE_SECONDS
    for each in mapped:
        _account_for(each, report)
        spool.append(each.batch.to_bytes())
        if sieve:
            sieve.see(each.unsifted or each.batch)
        if may_stream and report.rows_read >= FAST_SOURCE_ROWS and time.monotonic() < deadline:
            return


def _timed(batches: Iterator[SourceBatch], report: Report) -> Iterator[SourceBatch]:
    take = report.working_on("source")(next)
    while (batch := take(batches, None)) is not None:
        yield batch


def _regrouped(batches: Iterable[SourceBatch]) -> Iterator[SourceBatch]:
    group: list[SourceBatch] = []
    rows, size, due = 0, 0, time.monotonic() + _BATCH_SECONDS
    for batch in batches:
        group.append(batch)
        rows, size = rows + len(batch), size + batch.byte_count
        if rows >= _BATCH_ROWS or size >= _BATCH_BYTES or time.monotonic() >= due:
            yield SourceBatch.join(group)
            group, rows, size, due = [], 0, 0, time.monotonic() + _BATCH_SECONDS
    if group:
        yield SourceBatch.join(group)


def _refused(batch: Batch, refusals: list[Refusal]) -> Mapped:
    reasons = {refusal.position: [Reason(refusal.column, refusal.cause)] for refusal in refusals}
    details = [refusal.detail for refusal in refusals]
    return Mapped(batch, rejected=set_aside(batch, reasons, details) if refusals else None)


def _check_totals(step: Step, publication: Publication, report: Report) -> None:
    if report.rows_read != publication.rows_written + report.rows_rejected + report.rows_unchanged:
        raise StepError(
            f"{report.rows_read:,} rows were read, but {publication.rows_written:,} written, "
            f"{report.rows_unchanged:,} unchanged and {report.rows_rejected:,} rejected. This is a fault in etlportal."
        )
    if publication.rows_replaced and not publication.rows_written and not step.parameter_set.allow_empty:
        raise Safeguard(
            f"There are no rows to load, and {publication.rows_replaced:,} would be removed from the table. "
            "If that is right, set allow_empty: true on the parameter set."
        )

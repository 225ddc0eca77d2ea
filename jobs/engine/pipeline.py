"""Runs one step: read, transform, and publish all rows or none. Reading, transforming and writing overlap."""

import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing

from connections.connectors.base.batch import Batch
from connections.connectors.base.control import Control, read_ahead
from connections.connectors.base.errors import Safeguard, Skipped, StepError
from connections.connectors.base.target import Publication
from jobs.engine.assembly import Assembly
from jobs.engine.companions import Held
from jobs.engine.flow.tally import Tally
from jobs.engine.mapping import MappedColumn
from jobs.engine.replacing import Wholeness
from jobs.engine.report import Report
from jobs.engine.step import Step
from jobs.engine.step_values import values_of
from jobs.engine.supply import FromSource
from jobs.engine.writing import Writing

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
            parts = Assembly(step, control, report, resources)
            parts.prepare()
            load = _Load(parts)
            load.read()
            load.sift()
            publication = load.write(before_lasting_write)
            parts.enter("committing")
            before_commit()
            counts = {"rows_loaded": publication.rows_written, "rows_replaced": publication.rows_replaced}
            with report.working_on("load"):
                publication.commit(report.counts | counts)
    except BaseException:
        report.rows_deleted = 0
        raise
    report.rows_loaded, report.rows_replaced = publication.rows_written, publication.rows_replaced


class _Load:
    def __init__(self, parts: Assembly) -> None:
        self._parts, self._step, self._report = parts, parts.step, parts.report

    def read(self) -> None:
        """Until the source ends, or the rows may be written as they come."""
        step, parts = self._step, self._parts
        parts.enter("reading")
        self._held = parts.resources.enter_context(closing(Held()))
        self._items = read_ahead([parts.rows()], parts.supply.control, _ITEMS_AHEAD)
        needs_all = not step.loads or any(each.holds_back for each in parts.companions)
        if needs_all or not step.dry_run:
            self._hold_back(may_stream=not needs_all and parts.layout.writes_unseen)

    def _hold_back(self, may_stream: bool) -> None:
        deadline = time.monotonic() + FAST_SOURCE_SECONDS
        for item in self._items:
            if isinstance(item, Tally):
                self._parts.account_for(item)
                continue
            self._held.append(item)
            is_much = self._report.rows_read >= FAST_SOURCE_ROWS or self._held.byte_count >= FAST_SOURCE_BYTES
            is_fast = is_much and time.monotonic() < deadline
            if may_stream and (is_fast or self._parts.flow.waits_for_all_rows):
                return

    def sift(self) -> None:
        with self._report.working_on("load"):
            for companion in self._parts.companions:
                self._hold_instead(companion.sift(self._held))
            if not self._step.loads:
                self._report.check_totals(self._held.rows)
                raise Skipped(f"As this run asked, nothing was loaded. Rows after the transforms: {self._held.rows:,}.")
            reasons = (each.why_idle(self._held) for each in self._parts.companions)
            if not self._parts.supply.awaits_commit and (why := next(filter(None, reasons), "")):
                self._report.check_totals(0)
                raise Skipped(why)

    def _hold_instead(self, items: Iterable[Batch | Tally] | None) -> None:
        if items is not None:
            with closing(self._held):
                self._held = self._parts.resources.enter_context(closing(Held()))
                for item in items:
                    self._parts.account_for(item) if isinstance(item, Tally) else self._held.append(item)

    def write(self, before_lasting_write: Callable[[], None]) -> Publication:
        step, report = self._step, self._report
        publication = self._written(before_lasting_write)
        report.rows_unchanged += publication.rows_unchanged
        report.check_totals(publication.rows_written)
        if not step.parameter_set.allow_empty:
            self._refuse_emptying(publication)
        with report.working_on("load"):
            for companion in self._parts.companions:
                companion.complete(publication)
        report.follow_up = None if step.dry_run else self._parts.supply.follow_up()
        return publication

    def _written(self, before_lasting_write: Callable[[], None]) -> Publication:
        """A refused row has cost its key the old rows, so the load is undone and made again without that key."""
        step, report, parts = self._step, self._report, self._parts
        wholeness = next((each for each in parts.companions if isinstance(each, Wholeness)), None)
        for _ in range(_MOST_TRIES):
            with ExitStack() as attempt:
                parts.enter("waiting for the table")
                with report.working_on("load"):
                    opened = parts.target.publish(parts.columns, parts.layout, rehearsal=step.dry_run)
                    publication = attempt.enter_context(opened)
                if not (parts.layout.rolls_back or step.dry_run):
                    before_lasting_write()
                parts.enter("loading")
                writing = Writing(publication, parts.layout, parts.companions, report, parts.account_for)
                writing.run(self._held, self._items, parts.supply.control)
                if not (wholeness and writing.has_refusals and parts.layout.rolls_back):
                    parts.resources.push(attempt.pop_all())
                    return publication
            self._hold_instead(writing.accepted(self._held))
            self._hold_instead(wholeness.sift(self._held))
        raise StepError("The table refuses other rows each time that those of a refused key are left out.")

    def _refuse_emptying(self, publication: Publication) -> None:
        replaced, advice = publication.rows_replaced, "If that is right, set allow_empty: true on the parameter set."
        if replaced and not publication.rows_written:
            raise Safeguard(f"There are no rows to load, and {replaced:,} would be removed from the table. {advice}")
        if replaced and (measure := self._parts.flow.made_of_nothing):
            raise Safeguard(f"No row reached {measure}, and its result would replace what is in the table. {advice}")

"""Takes a job with skip_unchanged through one run."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from connections.connectors.base.batch import Batch
from connections.connectors.base.control import Control
from connections.connectors.base.errors import Safeguard, TransientError
from connections.connectors.base.target import Layout, Publication, Refusal, Target
from jobs.engine.companions import Companion, Held
from jobs.engine.flow.tally import Tally
from jobs.engine.notes import Damaged
from jobs.engine.reducer.comparison import Comparison, entries_of
from jobs.engine.reducer.log import PAGE_ENTRIES, Appender, Head, Log
from jobs.engine.report import Report
from jobs.engine.step import Step

# Where each write lasts, the open page is written again after each. So it is kept short.
_SHORT_PAGE = 1000
# The log is written anew once it has this many more pages than twice what its keys need.
_SPARE_PAGES = 30


class Reducer(Companion):
    holds_back = True

    def __init__(self, step: Step, target: Target, layout: Layout, control: Control, report: Report) -> None:
        self._step, self._target, self._control, self._report = step, target, control, report
        self._load, self._lasts = step.destination.load, not layout.rolls_back
        self._comparison = Comparison(step.job.key, control)
        self._head: Head | None = None

    def close(self) -> None:
        self._comparison.close()

    def sift(self, held: Held) -> Iterator[Batch | Tally]:
        with self._target.recall() as memory:
            log = Log(memory, self._step.key, self._load)
            try:
                self._head = None if self._step.catch_up.full_reload else self._usable_head(log)
                self._comparison.run(log.pages(self._head.generation) if self._head else (), held)
            except Damaged as damage:
                raise Safeguard(f"{damage} Reset the reducer, and all rows are loaded again.") from None
        for changed, others in self._comparison.changed_rows(held):
            yield from (Tally(rows_unchanged=others), changed)

    def _usable_head(self, log: Log) -> Head | None:
        if (head := log.head()) is None:
            return None
        if why := log.why_void(head) or ("The key has changed." if head.key != sorted(self._step.job.key) else ""):
            self._report.warn(f"No row was skipped as unchanged. {why}")
        return None if why else head

    def why_idle(self, held: Held) -> str:
        # With a cursor, that has yet to be moved.
        is_idle = self._head and not (held.rows or self._report.rows_rejected or self._step.job.incremental)
        return "Nothing has changed since the last load." if is_idle else ""

    def begin(self, publication: Publication, held: Held) -> None:
        if self._step.dry_run:
            return
        self._log = log = Log(publication.memory, self._step.key, self._load)
        found, before = self._comparison, self._head
        if before and not (log.head() == before and log.is_last(before)):
            raise TransientError("Another run has loaded the target, or reset the reducer, while rows were compared.")
        least = _SHORT_PAGE if self._lasts else PAGE_ENTRIES
        is_lean = found.pages <= 2 * found.kept_keys // PAGE_ENTRIES + _SPARE_PAGES
        if before is None:
            log.erase()
        if before and is_lean:
            self._appender = Appender(log, before.generation, found.pages, least)
            self._appender.add(found.taken_back)
        else:
            self._appender = Appender(log, None, 0, least)
            self._appender.add(found.kept)
        self._appender.flush()
        now, key, generation = datetime.now(UTC), sorted(self._step.job.key), self._appender.generation
        self._own = Head(self._load.id, self._step.execution, now, key, generation, found.kept_keys, None)
        log.save(self._own)
        if before and not is_lean:
            log.erase(before.generation)
        self._publication, self._keys_loaded, self._rows_written = publication, 0, 0

    def wrote(self, batch: Batch, refusals: Sequence[Refusal]) -> None:
        if self._step.dry_run:
            return
        before, self._rows_written = self._rows_written, self._publication.rows_written
        if self._lasts and self._rows_written - before + len(refusals) < len(batch):
            return  # it has given up halfway, and the step is about to fail
        refused = pa.array([each.position for each in refusals], pa.int64())
        entries = entries_of(batch).filter(pc.invert(pc.is_in(pa.arange(0, len(batch)), refused)))
        self._appender.add([entries])
        self._keys_loaded += pc.count_distinct(entries["key"]).as_py()
        if self._lasts:
            self._appender.flush()

    def complete(self, publication: Publication) -> None:
        if not self._step.dry_run:
            self._appender.flush()
            keys = self._own.keys + min(self._keys_loaded, self._comparison.changed_keys)
            self._log.save(msgspec.structs.replace(self._own, keys=keys, rows=publication.memory.count_rows()))

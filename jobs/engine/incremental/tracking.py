"""Goes along with an incremental job's load, and commits what was found with its rows."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from connections.connectors.base.batch import Batch
from connections.connectors.base.errors import TransientError
from connections.connectors.base.memory import Memory
from connections.connectors.base.names import RECORD_COLUMN
from connections.connectors.base.target import Publication, Refusal, Target
from jobs.engine.companions import Companion, Held
from jobs.engine.flow.tally import Tally
from jobs.engine.incremental.claims import claimed_in
from jobs.engine.incremental.manner import Manner
from jobs.engine.incremental.open_rejects import OpenRejects
from jobs.engine.incremental.records import named
from jobs.engine.incremental.room import Room
from jobs.engine.incremental.sharing import Sharing
from jobs.engine.incremental.start import Start
from jobs.engine.incremental.state import Head, State
from jobs.engine.incremental.survey import Survey
from jobs.engine.key_texts import NO_KEYS, union, without
from jobs.engine.report import Report
from jobs.engine.step import Step


class Tracking(Companion):
    """It gets its `survey` before any row. `emptied` has the records whose rows leave the table."""

    survey: Survey

    def __init__(self, step: Step, target: Target, manner: Manner, start: Start, report: Report) -> None:
        self._step, self._target, self._manner, self._start, self._report = step, target, manner, start, report
        self._load, self._stored, self._is_full = target.load, manner.spelling.stored, bool(start.why_full)
        self._open = OpenRejects(start.open_rejects)
        self.emptied = self._dropped = NO_KEYS
        # A plain full reload needs to know nothing of its rows first, and can write them as they come.
        self.holds_back = not self._is_full or manner.updates_in_place or manner.keeps_latest

    def take(self, tally: Tally) -> None:
        if tally.rejected:
            self._open.add(tally.rejected)

    def sift(self, held: Held) -> None:
        """It takes no row out. This is where it learns which records have lost all theirs."""
        findings, deletions = self.survey.findings, self.survey.deletions
        self._report.take(Tally(rows_read=findings.rows_unchanged, rows_unchanged=findings.rows_unchanged))
        if not self._is_full:
            with_rows = union([self._open.records, _records_in(held)])
            self._dropped = deletions.held(named(without(findings.replaced, with_rows)))
            deletions.check(len(self._dropped), has_rows=bool(held.rows))

    def why_idle(self, held: Held) -> str:
        findings, head = self.survey.findings, self._start.head
        if self._is_full or head is None or held.rows or len(self._dropped) or len(self._open.records):
            return ""
        # An empty run keeps the cursor. Changes that are none of this job's must not be listed for ever.
        has_moved = msgspec.structs.replace(findings.marks, cursor=head.marks.cursor) != head.marks
        still_open = self._report_open()
        if (len(findings.replaced) or has_moved) and not self._step.dry_run:
            with suppress(TransientError), self._target.amend() as memory:  # the next run tries again
                self._save(memory, head, still_open, NO_KEYS)
        return "Nothing has changed since the last load."

    def begin(self, publication: Publication, held: Held) -> None:
        start, manner, memory, self._written = self._start, self._manner, publication.memory, [NO_KEYS]
        if not self._step.dry_run:
            start.check_cursor(self._state(memory))
            start.check_table(memory)
        if not self._load.by_record:
            return
        self._sharing = Sharing(publication, self._step, manner)
        self._watched = [*self._sharing.origins, *[self._load.origin] * manner.may_hide_rows]
        publication.holders = {origin: set() for origin in self._watched}
        room = Room(publication, self._sharing, manner)
        self._continues = not self._is_full or start.is_of(manner.definition, memory)
        if self._is_full:
            # Rows of another definition must not stay: they may lack a pseudonym, or be in another unit.
            kept = named(self._open.records) if self._continues else NO_KEYS
            room.make_for_all(self._stored(kept), self._stored(_records_in(held) if self.holds_back else NO_KEYS))
        else:
            room.make_for_changes(self._stored(self._dropped), self._stored(_records_in(held)), start.handed)
        self._given_back = room.given_back
        self._report.rows_deleted, self.emptied = room.rows_deleted, manner.spelling.clear(room.deleted)

    def extend(self, data: pa.Table, batch: Batch) -> pa.Table:
        if not self._load.by_record:
            return data
        return data.append_column(RECORD_COLUMN, self._stored(batch.identity["tracked"]))

    def wrote(self, batch: Batch, refusals: Sequence[Refusal]) -> None:
        if self._load.by_record and self._watched:
            self._written.append(pc.unique(batch.identity["tracked"]))

    def complete(self, publication: Publication) -> None:
        step, manner, still_open = self._step, self._manner, self._report_open()
        if step.dry_run:
            return
        kind, now = self.survey.reader.scale.kind, datetime.now(UTC)
        head, outdone = Head(self._load.id, step.execution, now, step.job.name, manner.definition, kind), NO_KEYS
        if self._load.by_record:
            if manner.updates_in_place and not self._continues:
                self._remove_unrecorded(publication)
            written = self._stored(union(self._written)) if any(publication.holders.values()) else NO_KEYS
            shared = self._sharing.settle_claims(written)
            self._report_given_back(without(self._given_back, written))
            outdone = shared if publication.rows_unchanged else NO_KEYS
            head = msgspec.structs.replace(
                head,
                has_records=bool(publication.rows_written or publication.memory.has_records()),
                naming=manner.naming,
                hides_rows=manner.may_hide_rows and self._hides_rows(publication, written),
            )
        self._save(publication.memory, head, still_open, outdone)

    def close(self) -> None:
        if hasattr(self, "survey"):
            self.survey.reader.close()

    def _hides_rows(self, publication: Publication, written: pa.Array) -> bool:
        overwritten = without(pa.array(publication.holders[self._load.origin], pa.string()), written)
        has_left_out_older = self._report.rows_unchanged > self.survey.findings.rows_unchanged
        return self.survey.leaves_rows_hidden or bool(len(overwritten)) or has_left_out_older

    def _remove_unrecorded(self, publication: Publication) -> None:
        """Rows from before the cursor that the reload has not updated. No later run would find them deleted."""
        if self.survey.reader.options.deletes != "ignore":
            self._report.rows_deleted += (removed := publication.remove_unrecorded())
            if removed and not publication.rows_written:
                self.survey.deletions.check_none_may_be_left()

    def _report_given_back(self, records: pa.Array) -> None:
        """The other set may be one that no plan runs any more."""
        if count := len(records):
            noun = self._manner.noun + "s" * (count > 1)
            heirs = " or ".join(f'"{origin}"' for origin in self._sharing.heirs_of(records))
            self._report.warn(
                f"The rows of {count:,} {noun} that this parameter set no longer selects stay in the table, even if "
                f"deleted at the source, until {heirs} has run."
            )

    def _report_open(self) -> pa.Table:
        still_open = self._open.afterwards(
            None if self._is_full else self.survey.findings.replaced, self._step.execution
        )
        self._report.open_rejects = count = len(still_open)
        if count:
            are = f"1 rejected {self._manner.noun} is" if count == 1 else f"{count:,} rejected {self._manner.noun}s are"
            self._report.warn(f"{are} open: missing or out of date, until changed at the source, retried or dismissed.")
        return still_open

    def _state(self, memory: Memory) -> State:
        return State(memory, self._step.key, self._load.origin)

    def _save(self, memory: Memory, head: Head, still_open: pa.Table, outdone: pa.Array) -> None:
        """`outdone` has the claims of records that may have lost to later rows of other sets."""
        start, findings, state = self._start, self.survey.findings, self._state(memory)
        start.check_cursor(state)
        if start.is_damaged:
            state.erase()
        head = msgspec.structs.replace(head, marks=findings.marks, open_count=len(still_open))
        has_changed = self._is_full or not still_open.equals(start.open_rejects)
        state.save(head, findings.tail, still_open if has_changed else None)
        if len(start.handed):
            state.change_records("handed", lambda handed: without(handed, start.handed))
        if self._load.by_record:
            state.change_records("claims", lambda claims: union([self._unsettled(claims), outdone]))

    def _unsettled(self, claims: pa.Array) -> pa.Array:
        """A record that was read has its rows again, or is no longer selected, unless it was rejected."""
        if not len(claims):
            return claims
        rejected = named(self._open.records)
        if self._is_full:
            return claims.filter(pc.is_in(claimed_in(claims), self._stored(rejected)))
        settled = self._stored(without(named(self.survey.findings.replaced), rejected))
        return claims.filter(pc.invert(pc.is_in(claimed_in(claims), settled)))


def _records_in(held: Held) -> pa.Array:
    return union(batch.identity["tracked"] for batch in held)

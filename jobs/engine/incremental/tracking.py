"""Takes an incremental job through one run: what to read, which rows give way, and what to remember."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import chain

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from connections.connectors.base.batch import Batch, SourceBatch
from connections.connectors.base.control import Control
from connections.connectors.base.errors import Safeguard, TransientError
from connections.connectors.base.memory import Memory
from connections.connectors.base.names import RECORD_COLUMN
from connections.connectors.base.target import Action, Publication, Target
from jobs.engine.companions import Companion, Held
from jobs.engine.feeds import Found
from jobs.engine.fingerprints import first_difference
from jobs.engine.flow.tally import Tally
from jobs.engine.incremental.open_rejects import OpenRejects
from jobs.engine.incremental.options import FEW_DELETIONS, DeletedKeys
from jobs.engine.incremental.reading import ChangeReader, Findings, Span
from jobs.engine.incremental.records import Spelling, named, only_in
from jobs.engine.incremental.sharing import Sharing
from jobs.engine.incremental.state import OPEN, Head, Marks, State
from jobs.engine.key_texts import NO_KEYS, union, without
from jobs.engine.notes import Damaged
from jobs.engine.report import Report
from jobs.engine.step import Step


class Tracking(Companion):
    """Where it `updates_in_place`, a MERGE finds each record's row. Otherwise a record's rows are removed first."""

    def __init__(
        self,
        step: Step,
        target: Target,
        definition: dict[str, str],
        spelling: Spelling,
        updates_in_place: bool,
        sharing: Sharing,
        control: Control,
        report: Report,
    ) -> None:
        self._step, self._target, self._definition, self._spelling = step, target, definition, spelling
        self._updates_in_place, self._control, self._report = updates_in_place, control, report
        self._load, self._sharing = step.destination.load, sharing
        self.emptied = self._handed = NO_KEYS
        self._has_unrecorded = False
        with target.recall() as memory:
            self._recall(memory)
        # A plain full reload needs to know nothing of its rows first, and can write them as they come.
        self.holds_back = not self.findings.is_full or updates_in_place

    def _state(self, memory: Memory) -> State:
        return State(memory, self._step.key, self._load.origin)

    def _recall(self, memory: Memory) -> None:
        state = self._state(memory)
        try:
            self._head = head = state.head()
            self._why_full = self._reason_to_reload(head, memory)
            self._open = OpenRejects(state.open_rejects() if head and head.open_count else OPEN.empty_table())
            self.findings = Findings(True, Marks())
            if head and not self._why_full:
                self.findings = Findings(False, head.marks, state.tail())
            self._handed = state.handed_over()
            self.revision: str | None = head.revision if head else ""
        except Damaged as damage:
            self._head, self._why_full, self.revision = None, str(damage), None
            self._open, self.findings = OpenRejects(OPEN.empty_table()), Findings(True, Marks())

    def _reason_to_reload(self, head: Head | None, memory: Memory) -> str:
        if head is None:
            return "There is no cursor yet."
        if why := head.why_void(memory, self._load.origin):
            return why
        if changed := first_difference(head.definition, self._definition):
            return f"Since the last load, {changed} has changed."
        return "This run asks for it." if self._step.catch_up.full_reload else ""

    def read(self, reader: ChangeReader) -> Found:
        self._reader, findings, wishes = reader, self.findings, self._step.catch_up
        backfill = self._backfill()
        findings.replaced = self._gone()
        if findings.is_full:
            self._control.note(f"This is a full reload. {self._why_full}")
            if self.revision != "" and not (wishes.full_reload or (self._head and self._head.is_reset)):
                self._report.warn(f"This was a full reload. {self._why_full}")
            return reader.everything(findings)
        gone = findings.replaced
        again = self._open.earlier["record"].combine_chunks() if wishes.retry_open else NO_KEYS
        bound, batches = reader.changes(findings, backfill, union([again, self._spelling.clear(self._handed)]))
        if self._head and self._head.hides_rows and len(self._held(findings.replaced)):
            return self._read_hidden_rows_too(gone)

        def read() -> Iterator[SourceBatch]:
            yield from batches
            # Should one come back just as it was, it is a change.
            findings.tail = findings.tail.filter(pc.invert(pc.is_in(findings.tail["record"], gone)))

        return bound, read()

    def _read_hidden_rows_too(self, gone: pa.Array) -> Found:
        self._check_deletions(len(self._held(gone)), has_rows=True)
        self.findings = Findings(True, Marks())
        noun = self._reader.noun
        self._report.warn(
            f"This was a full reload. A {noun} has changed, and may have hidden another's row of its key."
        )
        return self._reader.everything(self.findings)

    def _backfill(self) -> Span | None:
        if not (asked := self._step.catch_up.backfill):
            return None
        try:
            since, until = (self._reader.scale.read(text) if text else None for text in (asked.since, asked.until))
        except ValueError as error:
            raise Safeguard(f"A bound of the backfill {error}.") from None
        if since is not None and until is not None and until <= since:
            raise Safeguard("The backfill must end after it begins.")
        return since, until

    def _gone(self) -> pa.Array:
        """The records that the source no longer has, though it was asked for each once more."""
        reader, findings, now = self._reader, self.findings, datetime.now(UTC)
        options, last, rejected = reader.options, findings.marks.reconciled_at, named(self._open.earlier["record"])
        missing = NO_KEYS
        if isinstance(options.deletes, DeletedKeys) and len(deleted := reader.named_as_deleted(findings)):
            missing = union([self._held(deleted), rejected.filter(pc.is_in(rejected, deleted))])
        elif options.deletes == "reconcile":
            if last and now < last + timedelta(minutes=options.reconcile_every_minutes):
                return NO_KEYS
            if options.reconcile_every_minutes:
                findings.marks = msgspec.structs.replace(findings.marks, reconciled_at=now)
            if not findings.is_full:
                missing = only_in(chain(self._all_held(), [rejected]), reader.selected(None))
        return only_in([missing], reader.selected(missing)) if len(missing) else NO_KEYS

    def _all_held(self) -> Iterator[pa.Array]:
        with self._target.recall() as memory:
            yield from map(self._spelling.clear, memory.records())

    def _held(self, records: pa.Array) -> pa.Array:
        """Those of these that have rows in the table."""
        if not (len(records) and self._load.by_record):
            return NO_KEYS
        with self._target.recall() as memory:
            return union(map(self._spelling.clear, memory.records(self._spelling.stored(records))))

    def take(self, tally: Tally) -> None:
        if tally.rejected:
            self._open.add(tally.rejected)

    def sift(self, held: Held) -> None:
        """It takes no row out. This is where it learns which records have lost all theirs."""
        findings, report = self.findings, self._report
        report.take(Tally(rows_read=findings.rows_unchanged, rows_unchanged=findings.rows_unchanged))
        if not findings.is_full:
            with_rows = union([self._open.records, *(batch.identity["tracked"] for batch in held)])
            self.emptied = self._held(named(without(findings.replaced, with_rows)))
            self._check_deletions(len(self.emptied), has_rows=bool(held.rows))

    def _check_deletions(self, count: int, has_rows: bool) -> None:
        if not count:
            return
        with self._target.recall() as memory:
            held = memory.count_records()
        limit, noun = self._reader.options.max_deleted_percent, self._reader.noun
        if count > max(FEW_DELETIONS, held * limit / 100) and not self._step.catch_up.allow_deletions:
            raise Safeguard(
                f"{count:,} of the {held:,} {noun}s in the table would lose their rows, and max_deleted_percent allows "
                f"{limit}%. Check the source and the login's rights. If they are gone, run once with deletions allowed."
            )
        if count == held and not (has_rows or self._load.allow_empty):
            raise self._left_with_none()

    def _left_with_none(self) -> Safeguard:
        return Safeguard(
            f"No {self._reader.noun} is left, so all rows of this parameter set would be removed from the table. If "
            "that is right, set allow_empty: true on the parameter set."
        )

    def why_idle(self, held: Held) -> str:
        findings, head = self.findings, self._head
        if findings.is_full or head is None or held.rows or len(self.emptied) or len(self._open.records):
            return ""
        # An empty run keeps the cursor. Changes that are none of this job's must not be listed for ever.
        has_moved = msgspec.structs.replace(findings.marks, cursor=head.marks.cursor) != head.marks
        still_open = self._still_open()
        if (len(findings.replaced) or has_moved) and not self._step.dry_run:
            with suppress(TransientError), self._target.amend() as memory:  # the next run tries again
                self._save(memory, head, still_open)
        self._warn_of(still_open)
        return "Nothing has changed since the last load."

    def begin(self, publication: Publication, held: Held) -> None:
        if not self._step.dry_run:
            self._check_unmoved(publication.memory)
        if not self._load.by_record:
            return
        stored = self._spelling.stored
        self._sharing.begin(publication.memory, None if self.findings.is_full else stored(self.emptied))
        if self.findings.is_full:
            self._make_room_for_all(publication, held)
            return
        self._report.rows_deleted = publication.remove_records(stored(self.emptied))
        if not self._updates_in_place:
            with_rows = union(batch.identity["tracked"] for batch in held)
            publication.rows_replaced += publication.remove_records(stored(with_rows))
        self._removed = publication.rows_replaced

    def _make_room_for_all(self, publication: Publication, held: Held) -> None:
        # Rows of another definition must not stay: they may lack a pseudonym, or be in another unit.
        head, memory, stored = self._head, publication.memory, self._spelling.stored
        is_same = head and head.definition == self._definition and head.describes(memory, self._load.origin)
        kept = stored(named(self._open.records) if is_same else NO_KEYS)
        publication.reloads_own = True
        self._has_unrecorded = self._updates_in_place and not is_same
        if not (self._updates_in_place or len(kept)):
            publication.rows_replaced += publication.remove_own()
            return
        updated = (stored(batch.identity["tracked"]) for batch in (held if self._updates_in_place else ()))
        removed = publication.remove_records(only_in(memory.records(), chain([kept], updated)))
        if self._updates_in_place and held.rows:
            self._report.rows_deleted = removed
        else:  # so that the guard against emptying sees them
            publication.rows_replaced += removed

    def _check_unmoved(self, memory: Memory) -> None:
        if self.revision is not None:
            self._state(memory).expect(self.revision)
        if self._head and not self.findings.is_full and not self._head.describes(memory, self._load.origin):
            raise TransientError("The table was emptied while the source was read. The next run reloads it.")

    def extend(self, data: pa.Table, batch: Batch) -> pa.Table:
        if not self._load.by_record:
            return data
        return data.append_column(RECORD_COLUMN, self._spelling.stored(batch.identity["tracked"]))

    def complete(self, publication: Publication) -> None:
        still_open = self._still_open()
        self._warn_of(still_open)
        if self._step.dry_run:
            return
        if self._has_unrecorded and self._reader.options.deletes != "ignore":
            self._remove_unrecorded(publication)
        self._sharing.complete(publication.memory)
        has_records = bool(self._load.by_record and (publication.rows_written or publication.memory.has_records()))
        kind, now = self._reader.scale.kind, datetime.now(UTC)
        head = Head(self._load.id, self._step.execution, now, self._definition, kind, Marks(), has_records, 0)
        head = msgspec.structs.replace(head, naming=self._sharing.naming, hides_rows=self._hides_rows(publication))
        self._save(publication.memory, head, still_open)

    def _hides_rows(self, publication: Publication) -> bool:
        """A changed record's own rows are removed first, so a row that a MERGE then finds is another's."""
        if self._load.action is not Action.MERGE or self._updates_in_place or not self._load.by_record:
            return False
        if self._step.job.keep_latest_by or self.findings.is_full:
            return bool(self._step.job.keep_latest_by)
        return bool(self._head and self._head.hides_rows) or publication.rows_replaced > self._removed

    def _remove_unrecorded(self, publication: Publication) -> None:
        """Rows from before the cursor that the reload has not updated. No later run would find them deleted."""
        self._report.rows_deleted += (removed := publication.remove_unrecorded())
        if removed and not (publication.rows_written or self._load.allow_empty):
            raise self._left_with_none()

    def _still_open(self) -> pa.Table:
        return self._open.afterwards(None if self.findings.is_full else self.findings.replaced, self._step.execution)

    def _save(self, memory: Memory, head: Head, still_open: pa.Table) -> None:
        state = self._state(memory)
        if self.revision is not None:
            state.expect(self.revision)
        head = msgspec.structs.replace(head, marks=self.findings.marks, open_count=len(still_open))
        has_changed = self.findings.is_full or not still_open.equals(self._open.earlier)
        state.save(head, self.findings.tail, still_open if has_changed else None)
        if self.revision is None or len(self._handed):
            state.save_handed_over(NO_KEYS if self.revision is None else without(state.handed_over(), self._handed))

    def _warn_of(self, still_open: pa.Table) -> None:
        self._report.open_rejects = count = len(still_open)
        if count:
            are = f"1 rejected {self._reader.noun} is" if count == 1 else f"{count:,} rejected {self._reader.noun}s are"
            self._report.warn(f"{are} open: missing or out of date, until changed at the source, retried or dismissed.")

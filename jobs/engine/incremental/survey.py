"""Decides what one run reads, and learns from that which records give way."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from connections.connectors.base.batch import SourceBatch
from connections.connectors.base.control import Control
from connections.connectors.base.errors import Safeguard
from connections.connectors.base.target import Target
from jobs.engine.feeds import Found
from jobs.engine.incremental.deletions import Deletions
from jobs.engine.incremental.options import CatchUp
from jobs.engine.incremental.reading import ChangeReader, Findings, Span
from jobs.engine.incremental.records import Spelling, named
from jobs.engine.incremental.start import Start
from jobs.engine.incremental.state import Marks
from jobs.engine.key_texts import NO_KEYS, union
from jobs.engine.report import Report


class Survey:
    """It `leaves_rows_hidden` if earlier runs have hidden some, and it does not read those again."""

    def __init__(self, reader: ChangeReader, start: Start, target: Target, spelling: Spelling, wishes: CatchUp) -> None:
        self.reader, self.deletions = reader, Deletions(target, spelling, reader, wishes.allow_deletions)
        self._start, self._clear, self._wishes = start, spelling.clear, wishes
        self.findings, self.leaves_rows_hidden = Findings(True, Marks()), False
        if start.head and not start.why_full:
            self.findings = Findings(False, start.head.marks, start.tail)
            self.leaves_rows_hidden = start.head.hides_rows

    def read(self, control: Control, report: Report) -> Found:
        start, findings, backfill = self._start, self.findings, self._backfill()
        if findings.is_full:
            self.deletions.gone(findings, NO_KEYS)  # for its marks
            control.note(f"This is a full reload. {start.why_full}")
            if not self._wishes.full_reload and (start.is_damaged or (start.head and not start.head.is_reset)):
                report.warn(f"This was a full reload. {start.why_full}")
            return self.reader.everything(findings)
        rejected = start.open_rejects["record"].combine_chunks()
        findings.replaced = gone = self.deletions.gone(findings, union([named(rejected), self._clear(start.claimed)]))
        again = union([rejected if self._wishes.retry_open else NO_KEYS, self._clear(start.handed)])
        changes = self.reader.changes(findings, backfill, again)
        # Should one come back just as it was, it is a change.
        findings.tail = findings.tail.filter(pc.invert(pc.is_in(findings.tail["record"], gone)))
        if not (self.leaves_rows_hidden and len(self.deletions.held(findings.replaced))):
            return changes
        report.warn(f"Every {self.reader.noun} was read, as a changed one may have hidden another's row of its key.")
        return self._with_hidden_rows()

    def _with_hidden_rows(self) -> Found:
        """Unlike a full reload, it leaves the records that the source no longer gives to `deletes`."""
        self.leaves_rows_hidden = False
        bound, batches = self.reader.everything(Findings(True, Marks()))

        def read() -> Iterator[SourceBatch]:
            records: list[pa.Array] = [self.findings.replaced]
            for batch in batches:
                records.append(pc.unique(batch.tracked))
                yield batch
            self.findings.replaced = union(records)

        return bound, read()

    def _backfill(self) -> Span | None:
        if not (asked := self._wishes.backfill):
            return None
        try:
            since, until = (self.reader.scale.read(text) if text else None for text in (asked.since, asked.until))
        except ValueError as error:
            raise Safeguard(f"A bound of the backfill {error}.") from None
        if since is not None and until is not None and until <= since:
            raise Safeguard("The backfill must end after it begins.")
        return since, until

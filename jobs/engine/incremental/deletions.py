"""Finds the records that the source has lost, and refuses to believe in too many."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import chain

import msgspec
import pyarrow as pa

from connections.connectors.base.errors import Safeguard
from connections.connectors.base.target import Target
from jobs.engine.incremental.options import FEW_DELETIONS, DeletedKeys
from jobs.engine.incremental.reading import ChangeReader, Findings
from jobs.engine.incremental.records import Spelling, among, only_in
from jobs.engine.key_texts import NO_KEYS, union


class Deletions:
    def __init__(self, target: Target, spelling: Spelling, reader: ChangeReader, are_allowed: bool) -> None:
        self._target, self._spelling, self._reader, self._are_allowed = target, spelling, reader, are_allowed

    def gone(self, findings: Findings, without_rows: pa.Array) -> pa.Array:
        """Of the table's records and those known `without_rows`. The source was asked for each once more."""
        reader, now = self._reader, datetime.now(UTC)
        options, last = reader.options, findings.marks.reconciled_at
        missing = NO_KEYS
        if isinstance(options.deletes, DeletedKeys) and len(deleted := reader.named_as_deleted(findings)):
            missing = union([self.held(deleted), among(without_rows, deleted)])
        elif options.deletes == "reconcile":
            if last and now < last + timedelta(minutes=options.reconcile_every_minutes):
                return NO_KEYS
            if options.reconcile_every_minutes:
                findings.marks = msgspec.structs.replace(findings.marks, reconciled_at=now)
            if not findings.is_full:
                missing = only_in(chain(self._all_held(), [without_rows]), reader.selected(None))
        return only_in([missing], reader.selected(missing)) if len(missing) else NO_KEYS

    def _all_held(self) -> Iterator[pa.Array]:
        with self._target.recall() as memory:
            yield from map(self._spelling.clear, memory.records())

    def held(self, records: pa.Array) -> pa.Array:
        """Those of these that have rows in the table."""
        if not (len(records) and self._target.load.by_record):
            return NO_KEYS
        with self._target.recall() as memory:
            return union(map(self._spelling.clear, memory.records(self._spelling.stored(records))))

    def check(self, count: int, has_rows: bool) -> None:
        """So many records would lose their rows, in a load that `has_rows` of others."""
        if not count:
            return
        with self._target.recall() as memory:
            held = memory.count_records()
        limit, noun = self._reader.options.max_deleted_percent, self._reader.noun
        if count > max(FEW_DELETIONS, held * limit / 100) and not self._are_allowed:
            raise Safeguard(
                f"{count:,} of the {held:,} {noun}s in the table would lose their rows, and max_deleted_percent allows "
                f"{limit}%. Check the source and the login's rights. If they are gone, run once with deletions allowed."
            )
        if count == held and not has_rows:
            self.check_none_may_be_left()

    def check_none_may_be_left(self) -> None:
        if not self._target.load.allow_empty:
            raise Safeguard(
                f"No {self._reader.noun} is left, so all rows of this parameter set would be removed from the table. "
                "If that is right, set allow_empty: true on the parameter set."
            )

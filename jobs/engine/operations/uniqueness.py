"""Rows that share a key. None of them is known to be the right one, so the fault is with all."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from connections.connectors.base.target import TargetColumn
from connections.connectors.base.types import Kind
from jobs.engine.flow.columns import Column
from jobs.engine.flow.parts import Operation
from jobs.engine.flow.sheet import Fault, Sheet, rows_in
from jobs.engine.keys import KeySieve
from jobs.engine.report import Reason


class Unique(Operation):
    """A row that is rejected for another reason counts too."""

    needs_all_rows = True

    def __init__(self, key: Sequence[Column], reason: Reason, rejects: bool, latest: Column | None = None) -> None:
        self._key, self._reason, self._rejects, self._latest = key, reason, rejects, latest
        self._sieve = KeySieve()

    def apply(self, sheet: Sheet) -> None:
        counted = sheet.usable(*self._key, *filter(None, [self._latest]))
        self._sieve.see(self._key_of(sheet), self._latest and sheet[self._latest], counted)
        # It takes its place among the row's reasons now, and gets its rows later.
        sheet.notes[id(self)] = fault = Fault([], self._reason)
        (sheet.faults if self._rejects else sheet.flags).append(fault)

    def _key_of(self, sheet: Sheet) -> list[pa.Array]:
        # -0.0 is 0.0
        return [pc.add(sheet[each], 0.0) if each.type.kind is Kind.DOUBLE else sheet[each] for each in self._key]

    def revise(self, sheet: Sheet) -> None:
        repeated, superseded = self._sieve.sift(len(sheet))
        sheet.notes[id(self)].rows = rows_in(repeated)
        sheet.unchanged = pc.or_(sheet.unchanged, superseded)

    def close(self) -> None:
        self._sieve.close()


class Merge(Unique):
    def __init__(self, columns: Sequence[Column], stored: Sequence[TargetColumn]) -> None:
        pairs = list(zip(columns, stored, strict=True))
        key = [column for column, wanted in pairs if wanted.in_key]
        latest = next((column for column, wanted in pairs if wanted.decides_latest), None)
        same = f"key ({', '.join(column.name for column in key)})" + (f" and the same {latest.name}" if latest else "")
        super().__init__(key, Reason(None, f"has the same {same} as another"), True, latest)
        self._padded = {column.id for column, wanted in pairs if wanted.is_padded}

    def _key_of(self, sheet: Sheet) -> list[pa.Array]:
        return [pc.utf8_rtrim(sheet[each], " ") if each.id in self._padded else sheet[each] for each in self._key]

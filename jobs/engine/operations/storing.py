"""The last operation on a column: it makes its values fit the table's own."""

import pyarrow as pa
import pyarrow.compute as pc

from connections.connectors.base.target import TargetColumn
from connections.connectors.base.types import Kind
from jobs.engine.conversion.columns import fit
from jobs.engine.conversion.values import Rule
from jobs.engine.flow.columns import Column
from jobs.engine.flow.parts import Operation
from jobs.engine.flow.sheet import Sheet, rows_in
from jobs.engine.mapper import REQUIRED

_REPEATED_HOUR = (
    "is in the hour that a clock change repeats, which the table's own column cannot tell from the one before: "
    "LOCAL_TIMESTAMP accepts that"
)


class Store(Operation):
    def __init__(self, column: Column, fitted: Column, stored: TargetColumn) -> None:
        self._column, self._fitted, self._stored = column, fitted, stored

    def apply(self, sheet: Sheet) -> None:
        typed, stored = sheet[self._column], self._stored
        fitted, unstorable = fit(typed, self._column.type, Rule(stored.type, self.context.zone, exact=True))
        causes = {row: f"{cause}, in the table's own column" for row, cause in unstorable.items()}
        if stored.in_key or stored.decides_latest:
            causes |= dict.fromkeys(self._out_of_order(typed, fitted), _REPEATED_HOUR)
        if typed.null_count and (stored.required or stored.must_be_stored):
            cause = REQUIRED if stored.required else "is empty, but the table requires a value"
            causes |= dict.fromkeys(rows_in(pc.and_(typed.is_null(), sheet.live)), cause)
        sheet[self._fitted] = fitted
        sheet.spoil(self._fitted, causes.items())

    def _out_of_order(self, typed: pa.Array, fitted: pa.Array) -> list[int]:
        """The instants whose wall time has already passed once, before the clocks went back."""
        if (self._column.type.kind, self._stored.type.kind) != (Kind.TIMESTAMP, Kind.LOCAL_TIMESTAMP):
            return []
        zone = self.context.zone
        earliest = pc.assume_timezone(fitted, zone.key, ambiguous="earliest", nonexistent="earliest").cast(typed.type)
        return [row for row in rows_in(pc.not_equal(earliest, typed)) if typed[row].as_py().astimezone(zone).fold]

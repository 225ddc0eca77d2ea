"""Rules that each row is held to."""

import pyarrow.compute as pc

from jobs.engine.flow.columns import Column
from jobs.engine.flow.parts import Operation
from jobs.engine.flow.sheet import Fault, Sheet, rows_in
from jobs.engine.report import Reason


class Demand(Operation):
    """That a condition is not false or, `of_presence`, that a column is not empty."""

    def __init__(self, column: Column, reason: Reason, rejects: bool, of_presence: bool = False) -> None:
        self._column, self._reason, self._rejects, self._of_presence = column, reason, rejects, of_presence

    def apply(self, sheet: Sheet) -> None:
        values = sheet[self._column]
        if self._of_presence and values.type == "string":
            holds = pc.not_equal(pc.utf8_trim_whitespace(values), "").fill_null(False)
        else:
            holds = values.is_valid() if self._of_presence else values.fill_null(True)
        if rows := rows_in(pc.and_not(sheet.usable(self._column), holds)):
            (sheet.faults if self._rejects else sheet.flags).append(Fault(rows, self._reason))

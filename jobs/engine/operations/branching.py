"""The two sides of a branch work on the same sheet, each with its own rows live. So the rows keep their order."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from connections.connectors.base.batch import arrow_type
from jobs.engine.conversion.columns import fit
from jobs.engine.conversion.values import Rule
from jobs.engine.flow.columns import Column
from jobs.engine.flow.parts import Operation
from jobs.engine.flow.sheet import Sheet, only


class Then(Operation):
    def __init__(self, condition: Column) -> None:
        self._condition = condition

    def apply(self, sheet: Sheet) -> None:
        # Null for a row that takes neither side. It goes on afterwards, to the checks that it can still be held to.
        sheet.notes["side", id(self)] = side = only(
            sheet[self._condition].fill_null(False), sheet.usable(self._condition)
        )
        sheet.notes["left", id(self)] = pc.and_(sheet.live, side.is_null())
        sheet.live = side.fill_null(False)


class Else(Operation):
    revives_rows = True

    def __init__(self, then: Then) -> None:
        self._then = id(then)

    def apply(self, sheet: Sheet) -> None:
        sheet.notes["left", self._then] = pc.or_(sheet.notes["left", self._then], sheet.live)
        sheet.live = pc.invert(sheet.notes["side", self._then]).fill_null(False)


class Rejoin(Operation):
    """`merged` has each new column, after the one that it is on either side."""

    revives_rows = True

    def __init__(self, then: Then, merged: Sequence[tuple[Column | None, Column | None, Column]]) -> None:
        self._then, self._merged = id(then), merged

    def apply(self, sheet: Sheet) -> None:
        side = sheet.notes.pop(("side", self._then))
        sheet.live = pc.or_(sheet.live, sheet.notes.pop(("left", self._then)))
        for then, otherwise, column in self._merged:
            sheet[column] = pc.if_else(
                side,
                self._fitted(sheet, then, column, side),
                self._fitted(sheet, otherwise, column, pc.invert(side)),
            )

    def _fitted(self, sheet: Sheet, own: Column | None, merged: Column, rows: pa.Array) -> pa.Array:
        if own is None:
            return pa.nulls(len(sheet), arrow_type(merged.type))
        fitted, causes = fit(only(sheet[own], rows), own.type, Rule(merged.type, self.context.zone, exact=True))
        sheet.spoil(merged, causes.items())
        return fitted

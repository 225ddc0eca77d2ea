"""From one type to another, by the mapping's rules."""

from collections.abc import Sequence
from datetime import date

import pyarrow as pa
import pyarrow.compute as pc

from connections.connectors.base.batch import Cells
from connections.connectors.base.json_rows import picked_from
from connections.connectors.base.types import ColumnType, Kind
from connections.connectors.sql.cells import take
from connections.connectors.sql.results import ResultColumn
from jobs.engine.binding import BoundColumn
from jobs.engine.conversion.columns import fit
from jobs.engine.conversion.values import Rule
from jobs.engine.flow.columns import Column
from jobs.engine.flow.parts import Operation
from jobs.engine.flow.sheet import Sheet, only
from jobs.engine.mapper import ColumnMapper
from jobs.engine.report import Reason

OUT_OF_RANGE = "is infinite, not a number, or out of its type's range"

_DAY = 86_400 * 10**6
_FIRST_DAY, _LAST_DAY = ((day - date(1970, 1, 1)).days for day in (date.min, date.max))
_MOMENTS = (_FIRST_DAY * _DAY, (_LAST_DAY + 1) * _DAY - 1)
_RANGES = {
    Kind.DATE: (_FIRST_DAY, _LAST_DAY),
    Kind.TIME: (0, _DAY - 1),
    Kind.TIMESTAMP: _MOMENTS,
    Kind.LOCAL_TIMESTAMP: _MOMENTS,
}


def out_of_range(values: pa.Array, column_type: ColumnType) -> pa.Array | None:
    """The rows with what DuckDB holds and no mapping would accept. None if there are none."""
    if column_type.kind is Kind.DOUBLE:
        unfit = pc.invert(pc.is_finite(values))
    elif limits := _RANGES.get(column_type.kind):
        numbers = values.view(pa.int32() if column_type.kind is Kind.DATE else pa.int64())
        unfit = pc.or_(pc.less(numbers, limits[0]), pc.greater(numbers, limits[1]))
    else:
        return None
    return unfit.fill_null(False) if unfit.true_count else None


class Vet(Operation):
    """For the columns that a query has made."""

    def __init__(self, columns: Sequence[Column]) -> None:
        self._columns = columns

    def apply(self, sheet: Sheet) -> None:
        for column in self._columns:
            if (unfit := out_of_range(sheet[column], column.type)) is not None:
                sheet.reject(unfit, Reason(column.name, OUT_OF_RANGE), column)
                sheet[column] = only(sheet[column], pc.invert(unfit))


class Fit(Operation):
    """Into a type that the user has not chosen, so nothing is rounded."""

    def __init__(self, column: Column, fitted: Column) -> None:
        self._column, self._fitted = column, fitted

    def apply(self, sheet: Sheet) -> None:
        rule = Rule(self._fitted.type, self.context.zone, exact=True)
        sheet[self._fitted], causes = fit(sheet.usable_values(self._column), self._column.type, rule)
        sheet.spoil(self._fitted, causes.items())


class Read(Operation):
    """Maps the values of a column, or fields inside them, as if a source had given them."""

    def __init__(self, column: Column, bound: Sequence[BoundColumn], results: Sequence[Column]) -> None:
        self._column, self._bound, self._results = column, bound, results
        self._picks = [each.pick for each in bound]

    def start(self) -> None:
        self._mappers = [
            ColumnMapper(*pair, self.context.zone) for pair in zip(self._bound, self._results, strict=True)
        ]

    def apply(self, sheet: Sheet) -> None:
        for mapper, cells in zip(self._mappers, self._cells(sheet.usable_values(self._column)), strict=True):
            mapper.map(cells, sheet)

    def _cells(self, values: pa.Array) -> list[Cells]:
        if self._column.type.kind is not Kind.JSON:
            return take(values, ResultColumn("", self._column.type), self._picks, self.context.zone)
        return picked_from(values, self._picks)[0]

    def finish(self) -> None:
        if self.measure.rows_in and (empty := [each.name for each in self._mappers if not each.has_values]):
            self.context.warn(f"{self.measure.who} found no value for: {', '.join(empty)}.")


class Translate(Operation):
    """`results` has one value for each of `listed`, and then that for all others."""

    def __init__(self, column: Column, result: Column, listed: pa.Array, results: pa.Array, unlisted: str) -> None:
        self._column, self._result = column, result
        self._listed, self._results, self._unlisted = listed, results, unlisted

    def apply(self, sheet: Sheet) -> None:
        values = sheet.usable_values(self._column)
        places = pc.index_in(values, self._listed)
        others = pc.and_(values.is_valid(), places.is_null())
        sheet[self._result] = self._results.take(pc.if_else(others, len(self._listed), places))
        if self._unlisted == "reject":
            sheet.reject(others, Reason(self._column.name, f"is not listed in {self.measure}"), self._result)
        elif self._unlisted == "filter":
            sheet.keep(pc.invert(others), [self._column])
        elif self._unlisted == "keep" and others.true_count:
            rule = Rule(self._result.type, self.context.zone, exact=True)
            kept, causes = fit(only(values, others), self._column.type, rule)
            sheet[self._result] = pc.if_else(others, kept, sheet[self._result])
            sheet.spoil(self._result, causes.items())

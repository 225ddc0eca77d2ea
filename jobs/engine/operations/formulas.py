"""Users' expressions. Those that follow each other are evaluated in one statement."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from connections.connectors.base.errors import StepError
from jobs.engine.flow.columns import Column
from jobs.engine.flow.parts import Operation
from jobs.engine.flow.sheet import Fault, Sheet, only, rows_in, whole
from jobs.engine.operations.converting import OUT_OF_RANGE, out_of_range
from jobs.engine.report import Reason
from jobs.engine.sandbox.inspection import Inspected
from jobs.engine.sandbox.limits import SECONDS_FOR_A_BATCH
from jobs.engine.sandbox.session import GIVEN, Session
from jobs.engine.sandbox.types import given, quoted, taken

_LIVE = "etlportal_live"
# Each is two levels of subqueries, which take ever longer to plan.
_MOST_FUSED = 20
# The failures of one expression for which DuckDB is asked why, each in a statement of its own.
_MOST_EXPLAINED = 20


class Formula(Operation):
    """Its values come from an `Evaluation` before it."""

    def __init__(self, sql: str, inspected: Inspected, column: Column) -> None:
        self.sql, self.reads, self.parameters, self.column = sql, inspected.reads, inspected.parameters, column
        self._explained = 0

    def apply(self, sheet: Sheet) -> None:
        column, usable = self.column, sheet.usable(self.column)
        if rows := rows_in(pc.and_(sheet.notes.pop(column.id), usable)):
            cause = f"cannot be computed by {self.measure}" if column.name else f"makes {self.measure} fail"
            explained = rows[: _MOST_EXPLAINED - self._explained]
            self._explained += len(explained)
            details = {row: self._why(sheet, row) for row in explained}
            sheet.faults.append(Fault(rows, Reason(column.name or None, cause), column.number, details))
        if (unfit := out_of_range(sheet[column], column.type)) is not None:
            sheet.reject(pc.and_(unfit, usable), Reason(column.name, OUT_OF_RANGE), column)
            sheet[column] = only(sheet[column], pc.invert(unfit))

    def _why(self, sheet: Sheet, row: int) -> str:
        rows = {each.name: given(sheet[each].take([row]), each.type) for each in self.reads} | {_LIVE: [True]}
        try:
            session = Session(self.context.sandbox, "", SECONDS_FOR_A_BATCH, self.parameters)
            session.evaluate(f"SELECT {self.sql} FROM {GIVEN}", pa.table(rows))
        except StepError as error:
            return error.detail.partition("\n\nLINE")[0].partition(" Use TRY(")[0]
        return ""


class Keep(Operation):
    def __init__(self, condition: Column) -> None:
        self.condition = condition

    def apply(self, sheet: Sheet) -> None:
        sheet.keep(sheet[self.condition], [self.condition])


class Evaluation(Operation):
    """An expression has no effect but its value, so it may be evaluated early, and for more rows than need it."""

    def __init__(self, first: Formula) -> None:
        self.measure, self.context = first.measure, first.context
        self._first = first.column.number
        self._formulas: dict[str, Formula] = {}
        self._conditions: set[str] = set()

    def take(self, formula: Formula) -> bool:
        """False if it reads what is not there yet."""
        is_ready = all(each.number < self._first or each.id in self._formulas for each in formula.reads)
        if fits := is_ready and len(self._formulas) < _MOST_FUSED:
            self._formulas[formula.column.id] = formula
        return fits

    def narrow(self, condition: Column) -> None:
        """Failures are slow, and a filter often stands before an expression to prevent them."""
        self._conditions.add(condition.id)

    def start(self) -> None:
        formulas = self._formulas.values()
        self._inputs = {
            each.id: each for formula in formulas for each in formula.reads if each.id not in self._formulas
        }
        self._parameters = {name: value for formula in formulas for name, value in formula.parameters.items()}
        sql, kept, live = GIVEN, list(self._inputs), _LIVE
        for name, formula in self._formulas.items():
            named = [f"{each.id}{'.v' * (each.id in self._formulas)} AS {quoted(each.name)}" for each in formula.reads]
            seen = f"SELECT {', '.join([*kept, f'{live} AS {_LIVE}', *named])} FROM {sql}"
            # A failure makes the whole structure null, and a null value only its field.
            tried = f"CASE WHEN {_LIVE} THEN TRY(struct_pack(v := {formula.sql})) END AS {name}"
            sql = f"(SELECT {', '.join([*kept, _LIVE, tried])} FROM ({seen}) etlportal_seen)"
            kept.append(name)
            live = f"{_LIVE} AND {name}.v" if name in self._conditions else _LIVE
        self._sql = f"SELECT {', '.join(f'{name}.v, {name} IS NULL' for name in self._formulas)} FROM {sql}"
        labels = list(dict.fromkeys(formula.measure.label for formula in formulas))
        self._who = self.measure.who if len(labels) == 1 else f"One of the transforms {', '.join(labels)}"

    def apply(self, sheet: Sheet) -> None:
        rows = {name: given(sheet[column], column.type) for name, column in self._inputs.items()}
        session = Session(self.context.sandbox, self._who, SECONDS_FOR_A_BATCH, self._parameters)
        results = session.evaluate(self._sql, pa.table(rows | {_LIVE: sheet.live}))
        for number, formula in enumerate(self._formulas.values()):
            sheet[formula.column] = taken(results.column(2 * number), formula.column.type)
            sheet.notes[formula.column.id] = whole(results.column(2 * number + 1))


def with_evaluations(operations: Sequence[Operation], fuses: bool) -> list[Operation]:
    listed: list[Operation] = []
    evaluation = None
    for operation in operations:
        if isinstance(operation, Formula) and not (fuses and evaluation and evaluation.take(operation)):
            evaluation = Evaluation(operation)
            evaluation.take(operation)
            listed.append(evaluation)
        elif isinstance(operation, Keep) and evaluation:
            evaluation.narrow(operation.condition)
        elif operation.revives_rows:
            evaluation = None
        listed.append(operation)
    return listed

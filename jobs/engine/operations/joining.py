"""Matches rows with those of a second query, which is read once, before the job's own source."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from connections.connectors.base.batch import Batch
from connections.connectors.base.errors import StepError, TransientError
from jobs.engine.flow.columns import Column, columns_of
from jobs.engine.flow.parts import Operation, Part
from jobs.engine.flow.sheet import Sheet, only, whole
from jobs.engine.mapper import Mapper
from jobs.engine.mapping import MappedColumn
from jobs.engine.operations.expanding import Expansion
from jobs.engine.operations.holding import POSITION, HeldTable, check_growth, for_duckdb, session_of
from jobs.engine.report import Reason
from jobs.engine.sandbox.session import GIVEN, Session
from jobs.engine.sandbox.types import taken
from jobs.engine.transforms.base import Reading

MULTIPLIED = "would be multiplied by several different matches"


@dataclass(frozen=True)
class Matching:
    """`pairs` has each column of the rows beside its counterpart, and `added` each new column beside its origin."""

    reading: Reading
    mapping: Sequence[MappedColumn]
    pairs: Sequence[tuple[Column, Column]]
    added: Sequence[tuple[Column, Column]]

    @property
    def key(self) -> list[Column]:
        return [own for own, _ in self.pairs]

    @property
    def condition(self) -> str:
        return " AND ".join(f"own.{own.id} = other.{other.id}" for own, other in self.pairs)

    def read(self, part: Part, session: Session) -> HeldTable:
        """A row that was left out would look like one that does not exist, so no reject is allowed."""
        assert part.context.feed
        needed = list({other.id: other for _, other in (*self.pairs, *self.added)}.values())
        held, columns = HeldTable(session, needed), columns_of(self.mapping)
        try:
            with closing(part.context.feed(self.reading)) as feed:
                bound, batches = feed.read(self.mapping)
                mapper = Mapper(bound, columns, part.context.zone)
                for sheet in map(mapper.map, filter(len, batches)):
                    if sheet.faults:
                        raise StepError(f"One of its rows is unfit: {sheet.faults[0].reason}.")
                    held.append(Batch(pa.table(sheet.values), sheet.identity))
        except StepError as error:
            raise failure_of(part, "could not read its rows", error) from None
        return held


def failure_of(part: Part, what: str, error: StepError) -> StepError:
    kind = TransientError if isinstance(error, TransientError) else StepError
    return kind(f"{part.measure.who} {what}. {error}", detail=error.detail)


class Unmatched:
    """What becomes of the rows for which nothing was found. One with an empty key is among them."""

    def __init__(self, part: Part, rule: str, key: Sequence[Column]) -> None:
        self._part, self._rule, self._key = part, rule, key
        self._kept = 0

    def handle(self, sheet: Sheet, is_matched: pa.Array, results: Sequence[Column]) -> None:
        others = pc.and_not(sheet.usable(*self._key), is_matched)
        if self._rule == "filter":
            sheet.keep(is_matched, self._key)
        elif self._rule == "reject":
            self.reject(sheet, others, "has no match", results)
        else:
            self.count(sheet.without(others, sheet.faults).true_count)

    def reject(self, sheet: Sheet, rows: pa.Array, cause: str, results: Sequence[Column]) -> None:
        spoilt: Sequence[Column | None] = results
        for result in spoilt or [None]:
            sheet.reject(rows, self.reason(cause), result)

    def reason(self, cause: str) -> Reason:
        return Reason(self._key[0].name if len(self._key) == 1 else None, f"{cause} in {self._part.measure}")

    def count(self, rows: int) -> None:
        self._kept += rows

    def report(self) -> None:
        if self._kept:
            rows = "A row has" if self._kept == 1 else f"{self._kept:,} rows have"
            self._part.context.warn(f"{rows} no match in {self._part.measure}, whose columns stay empty there.")


class Lookup(Operation):
    """Rows of the second query that agree in all that is taken from them count as one."""

    def __init__(self, matching: Matching, unmatched: str) -> None:
        self._matching = matching
        self._unmatched = Unmatched(self, unmatched, matching.key)

    def start(self) -> None:
        matching, self._session = self._matching, session_of(self)
        held = matching.read(self, self._session)
        key = ", ".join(dict.fromkeys(other.id for _, other in matching.pairs))
        values = "".join(f", first({other.id}) AS value{n}" for n, (_, other) in enumerate(matching.added))
        held.replace(
            f"SELECT {key}, count(*) AS matches{values} "
            f"FROM (SELECT DISTINCT * EXCLUDE ({POSITION}) FROM {held.name}) GROUP BY {key}"
        )
        listed = "".join(f", value{n}" for n in range(len(matching.added)))
        self._sql = (
            f"SELECT own.{POSITION}, matches{listed} FROM {GIVEN} own JOIN {held.name} other ON {matching.condition}"
        )

    def apply(self, sheet: Sheet) -> None:
        matching = self._matching
        found = self._session.run(self._sql, for_duckdb(sheet.values, matching.key))
        found = found.take(pc.index_in(pa.arange(0, len(sheet)), whole(found[POSITION])))
        matches, results = whole(found["matches"]), [result for result, _ in matching.added]
        is_ambiguous = pc.greater(matches, 1).fill_null(False)
        for number, result in enumerate(results):
            sheet[result] = only(taken(found[f"value{number}"], result.type), pc.invert(is_ambiguous))
        multiplied = pc.and_(is_ambiguous, sheet.usable(*matching.key))
        self._unmatched.reject(sheet, multiplied, MULTIPLIED, results)
        self._unmatched.handle(sheet, matches.is_valid(), results)

    def finish(self) -> None:
        self._unmatched.report()


class Join(Expansion):
    def __init__(self, matching: Matching, keeps_unmatched: bool) -> None:
        self._matching, self._keeps_unmatched = matching, keeps_unmatched
        self._unmatched = Unmatched(self, "keep", matching.key)
        self._rows_in = self._rows_out = 0

    def start(self) -> None:
        self._session = session_of(self)
        self._held = self._matching.read(self, self._session)

    def expand(self, batch: Batch) -> Iterator[tuple[pa.Array, dict[Column, pa.Array]]]:
        matching, held = self._matching, self._held
        listed = "".join(f", other.{other.id}" for _, other in matching.added)
        sql = (
            f"SELECT own.{POSITION}, other.{POSITION}{listed} FROM {GIVEN} own {'LEFT' * self._keeps_unmatched} JOIN "
            f"{held.name} other ON {matching.condition} ORDER BY 1, 2"
        )
        self._rows_in += len(batch)
        for found in self._session.stream(sql, held.batch_rows, for_duckdb(Sheet.of(batch).values, matching.key)):
            self._rows_out += len(found)
            check_growth(self, self._rows_in + held.rows, self._rows_out)
            self._unmatched.count(found.column(1).null_count)
            added = {each: taken(found.column(n + 2), each.type) for n, (each, _) in enumerate(matching.added)}
            yield whole(found.column(0)), added

    def finish(self) -> None:
        self._unmatched.report()

"""Matches rows with those of a second query, which is read once, before the job's own source."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from connections.connectors.base.batch import Batch, arrow_type, pack, unpack
from connections.connectors.base.errors import Skipped, StepError, TransientError
from connections.connectors.base.spool import Spool
from connections.connectors.base.types import Kind
from jobs.engine.feeds import Feed
from jobs.engine.flow.columns import Column, columns_of
from jobs.engine.flow.context import Context
from jobs.engine.flow.parts import Measure, Operation, Part
from jobs.engine.flow.sheet import Sheet, only, whole
from jobs.engine.mapper import Mapper
from jobs.engine.mapping import MappedColumn
from jobs.engine.operations.expanding import Expansion, widest_in
from jobs.engine.operations.holding import (
    BATCH_ROWS,
    MOST_GROWTH,
    POSITION,
    HeldTable,
    check_growth,
    for_duckdb,
    most_rows_out,
    session_of,
)
from jobs.engine.report import Reason
from jobs.engine.sandbox.session import GIVEN
from jobs.engine.transforms.base import Reading

# The most that matches add to one batch, even if all its rows find the widest.
ADDED_BYTES = 32 * 2**20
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


@contextmanager
def second_feed(context: Context, measure: Measure, reading: Reading) -> Iterator[Feed]:
    """Its failures name the transform. A missing file is one, even where the job's own source would be skipped."""
    assert context.feed
    try:
        with closing(context.feed(reading)) as feed:
            yield feed
    except (StepError, Skipped) as error:
        raise failure_of(measure, "could not read its rows", error) from None


def failure_of(measure: Measure, what: str, error: Exception) -> StepError:
    kind = TransientError if isinstance(error, TransientError) else StepError
    return kind(f"{measure.who} {what}. {error}", detail=getattr(error, "detail", ""))


def _unpadded(values: Mapping[str, pa.Array], key: Sequence[Column]) -> dict[str, pa.Array]:
    """A CHAR column gives its values with spaces at their end."""
    return {**values, **{each.id: pc.utf8_rtrim(values[each.id], " ") for each in key if each.type.kind is Kind.STRING}}


class SecondRows:
    """DuckDB only matches keys. The values to be added wait in a spool, so they may be of any width."""

    def __init__(self, matching: Matching) -> None:
        self._matching = matching
        self.key = list({other.id: other for _, other in matching.pairs}.values())
        self.added = [other for _, other in matching.added]
        self._spool = Spool()
        self._starts: list[int] = []
        self._widest = 1

    def close(self) -> None:
        self._spool.close()

    def read(self, part: Part, held: HeldTable) -> None:
        """A row that was left out would look like one that does not exist, so no reject is allowed."""
        mapping = self._matching.mapping
        with second_feed(part.context, part.measure, self._matching.reading) as feed:
            bound, batches = feed.read(mapping)
            mapper = Mapper(bound, columns_of(mapping), part.context.zone)
            for sheet in map(mapper.map, filter(len, batches)):
                if sheet.faults:
                    raise StepError(f"One of its rows is unfit: {sheet.faults[0].reason}.")
                added = pa.table({each.id: sheet[each] for each in self.added})
                self._widest = max(self._widest, widest_in(added))
                self._starts.append(held.rows)
                self._spool.append(pack(added))
                held.append(Batch(pa.table(_unpadded(sheet.values, self.key)), sheet.identity))

    @property
    def rows_at_once(self) -> int:
        return max(ADDED_BYTES // self._widest, 1)

    def keys_of(self, sheet: Sheet) -> pa.Table:
        return for_duckdb(_unpadded(sheet.values, self._matching.key), self._matching.key)

    def values_at(self, positions: pa.Array) -> dict[Column, pa.Array]:
        """By the new columns."""
        if not self.added:
            return {}
        wanted = pc.unique(positions).drop_null().sort()
        bounds = [*pc.search_sorted(wanted, pa.array(self._starts, pa.int64())).to_pylist(), len(wanted)]
        parts = [pa.schema({each.id: arrow_type(each.type) for each in self.added}).empty_table()]
        for number, start in enumerate(self._starts):
            if rows := wanted[bounds[number] : bounds[number + 1]]:
                parts.append(next(unpack(self._spool.read(number))).take(pc.subtract(rows, start)))
        found, places = pa.concat_tables(parts), pc.index_in(positions, wanted)
        return {result: whole(found[other.id]).take(places) for result, other in self._matching.added}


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
        self._matching, self._second = matching, SecondRows(matching)
        self._unmatched = Unmatched(self, unmatched, matching.key)

    def start(self) -> None:
        second, self._session = self._second, session_of(self)
        held = HeldTable(self._session, [*second.key, *second.added], digested=second.added)
        second.read(self, held)
        self.most_rows = second.rows_at_once
        held.replace(
            f"SELECT {', '.join(each.id for each in second.key)}, count(*) AS matches, min(place) AS place "
            f"FROM (SELECT * EXCLUDE ({POSITION}), min({POSITION}) AS place FROM {held.name} GROUP BY ALL) GROUP BY ALL"
        )
        self._sql = (
            f"SELECT own.{POSITION}, matches, place "
            f"FROM {GIVEN} own JOIN {held.name} other ON {self._matching.condition}"
        )

    def apply(self, sheet: Sheet) -> None:
        found = self._session.run(self._sql, self._second.keys_of(sheet))
        found = found.take(pc.index_in(pa.arange(0, len(sheet)), whole(found[POSITION])))
        matches = whole(found["matches"])
        is_ambiguous = pc.greater(matches, 1).fill_null(False)
        added = self._second.values_at(only(whole(found["place"]), pc.invert(is_ambiguous)))
        for result, values in added.items():
            sheet[result] = values
        self._unmatched.reject(sheet, pc.and_(is_ambiguous, sheet.usable(*self._matching.key)), MULTIPLIED, [*added])
        self._unmatched.handle(sheet, matches.is_valid(), [*added])

    def finish(self) -> None:
        self._unmatched.report()

    def close(self) -> None:
        self._second.close()


class Join(Expansion):
    def __init__(self, matching: Matching, keeps_unmatched: bool) -> None:
        self._matching, self._second, self._keeps_unmatched = matching, SecondRows(matching), keeps_unmatched
        self._unmatched = Unmatched(self, "keep", matching.key)
        self._rows_in = self._rows_out = 0

    def start(self) -> None:
        self._session = session_of(self)
        self._held = HeldTable(self._session, self._second.key)
        self._second.read(self, self._held)
        key = ", ".join(each.id for each in self._second.key)
        sql = f"SELECT 1 FROM {self._held.name} GROUP BY {key} HAVING count(*) > {MOST_GROWTH} LIMIT 1"
        self._may_overgrow = bool(len(self._session.run(sql)))

    def expand(self, batch: Batch) -> Iterator[tuple[pa.Array, dict[Column, pa.Array]]]:
        second, held = self._second, self._held
        keys, kind = second.keys_of(Sheet.of(batch)), "LEFT JOIN" if self._keeps_unmatched else "JOIN"
        joined = f"{GIVEN} own {kind} {held.name} other ON {self._matching.condition}"
        pairs = f"SELECT own.{POSITION}, other.{POSITION} FROM {joined}"
        self._rows_in += len(batch)
        if self._may_overgrow:  # sorting them all would come before the first row
            most = most_rows_out(self._rows_in + held.rows)
            count = self._session.run(f"SELECT count(*) FROM ({pairs} LIMIT {most + 1})", keys).column(0)[0].as_py()
            check_growth(self, self._rows_in + held.rows, self._rows_out + count)
        for found in self._session.stream(f"{pairs} ORDER BY 1, 2", min(second.rows_at_once, BATCH_ROWS), keys):
            self._rows_out += len(found)
            self._unmatched.count(found.column(1).null_count)
            yield whole(found.column(0)), second.values_at(whole(found.column(1)))

    def finish(self) -> None:
        self._unmatched.report()

    def close(self) -> None:
        self._second.close()

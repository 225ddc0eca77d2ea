"""Turns what the source found into typed rows that fit the table, and rejects the rest."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from zoneinfo import ZoneInfo

import pyarrow as pa
import pyarrow.compute as pc

from connections.connectors.base.batch import Batch, Cells, SourceBatch, as_text, kind_of
from connections.connectors.base.errors import StepError
from connections.connectors.base.target import TargetColumn
from connections.connectors.base.types import Kind
from jobs.engine.binding import BoundColumn
from jobs.engine.conversion.columns import convert, fit
from jobs.engine.conversion.values import Rule
from jobs.engine.report import MAX_VALUE_CHARACTERS, Reason, Reject

_REPEATED_HOUR = (
    "is in the hour that a clock change repeats, which the table's own column cannot tell from the one before: "
    "LOCAL_TIMESTAMP accepts that"
)


@dataclass(frozen=True)
class Rejected:
    """Rows with their reasons. Only those that are kept are turned into Python values."""

    reasons: list[list[Reason]]
    rows: Batch
    details: Sequence[str] = ()

    def spell_out(self, most: int) -> list[Reject]:
        data = self.rows.data.slice(0, most)
        texts = [
            pc.utf8_slice_codeunits(as_text(values.combine_chunks(), kind_of(values)), 0, MAX_VALUE_CHARACTERS)
            for values in data.columns
        ]
        values = pa.table(texts, names=data.column_names).to_pylist()
        return [
            Reject(
                row["number"],
                row["record"],
                self.reasons[n],
                values[n],
                self.details[n] if self.details else "",
            )
            for n, row in enumerate(self.rows.identity.slice(0, most).to_pylist())
        ]


@dataclass(frozen=True)
class Mapped:
    """Rows to write, and what the report has yet to count. `unsifted` has the rejected ones too, if there are any."""

    batch: Batch
    rows_read: int = 0
    rejected: Rejected | None = None
    rows_unchanged: int = 0
    unsifted: Batch | None = None


class _ColumnMapper:
    def __init__(self, bound: BoundColumn, stored: TargetColumn, zone: ZoneInfo) -> None:
        self.name = bound.mapped.column
        self.has_values = False
        self._bound = bound
        self._stored = stored
        self._rule = Rule(bound.mapped.column_type, zone, partial_dates=bound.mapped.partial_dates == "start")
        self._fitting = Rule(stored.type, zone, exact=True)
        self._units: set[str] = set()

    def map(self, cells: Cells) -> tuple[pa.Array, list[tuple[int, str]]]:
        self.has_values |= cells.values.null_count < len(cells.values)
        typed, unfit = convert(cells.values, self._rule)
        fitted, unstorable = fit(typed, self._rule.type, self._fitting)
        causes = {row: f"{cause}, in the table's own column" for row, cause in unstorable.items()}
        if self._stored.in_key or self._stored.decides_latest:
            causes |= dict.fromkeys(self._out_of_order(typed, fitted), _REPEATED_HOUR)
        causes |= unfit | cells.problems
        if cells.values.null_count and (self._stored.required or self._stored.must_be_stored):
            whose = "it is required" if self._stored.required else "the table requires a value"
            causes |= dict.fromkeys(_rows(cells.values.is_null()), f"is empty, but {whose}")
        return fitted, [*causes.items(), *self._lost_meanings(cells)]

    def _out_of_order(self, typed: pa.Array, fitted: pa.Array) -> list[int]:
        """The instants whose wall time has already passed once, before the clocks went back."""
        if (self._rule.type.kind, self._stored.type.kind) != (Kind.TIMESTAMP, Kind.LOCAL_TIMESTAMP):
            return []
        zone = self._rule.zone
        earliest = pc.assume_timezone(fitted, zone.key, ambiguous="earliest", nonexistent="earliest").cast(typed.type)
        return [row for row in _rows(pc.not_equal(earliest, typed)) if typed[row].as_py().astimezone(zone).fold]

    def _lost_meanings(self, cells: Cells) -> Iterator[tuple[int, str]]:
        bound, unit = self._bound, self._bound.mapped.unit
        if cells.status is not None and not bound.keeps_status and cells.status.null_count < len(cells.status):
            cause = 'is a bound or an estimate (such as "<5"): to load it, select and map its magnitude_status too'
            yield from ((row, cause) for row in _rows(pc.not_equal(cells.status, "="), cells.values))
        if unit:
            units = pa.nulls(len(cells.values), pa.string()) if cells.units is None else cells.units
            rows = _rows(pc.not_equal(units, unit).fill_null(True), cells.values)
            for row, other in zip(rows, units.take(pa.array(rows, pa.int64())).to_pylist(), strict=True):
                yield row, f"is in the unit {other}, not {unit}" if _is_unit(other) else f"is not in the unit {unit}"
        elif cells.units is not None and not bound.keeps_units:
            units = cells.units.filter(cells.values.is_valid()) if cells.values.null_count else cells.units
            self._units.update(filter(None, pc.unique(units).to_pylist()))
            if len(self._units) > 1:
                shown = list(filter(_is_unit, sorted(self._units)))[:5]
                raise StepError(
                    f'The column "{self.name}" has magnitudes in mixed units ({", ".join(shown)}). Select and map its '
                    "units as a column too, or set unit: on it to reject the others."
                )


def _is_unit(text: str | None) -> bool:
    """Anything that does not look like one could be a patient's value, and is kept out of messages."""
    return bool(text and re.fullmatch(r"\S{1,15}", text))


def _rows(mask: pa.Array, with_value_in: pa.Array | None = None) -> list[int]:
    mask = mask if with_value_in is None else pc.and_(mask, with_value_in.is_valid())
    rows: list[int] = pc.indices_nonzero(mask).to_pylist()
    return rows


class Mapper:
    def __init__(self, bound: Sequence[BoundColumn], stored: Sequence[TargetColumn], zone: ZoneInfo) -> None:
        self._columns = [_ColumnMapper(*pair, zone) for pair in zip(bound, stored, strict=True)]
        self._names = [column.name for column in self._columns]
        self._rows_seen = 0

    @property
    def empty_columns(self) -> list[str]:
        return [column.name for column in self._columns if self._rows_seen and not column.has_values]

    def map(self, source: SourceBatch) -> Mapped:
        numbers = pa.arange(self._rows_seen + 1, self._rows_seen + 1 + len(source))
        self._rows_seen += len(source)
        records = pa.nulls(len(source), pa.string()) if source.records is None else source.records
        identity = pa.table({"number": numbers, "record": records})

        arrays, reasons = [], defaultdict(list)
        for row, cause in source.problems.items():
            reasons[row].append(Reason(None, cause))
        for column, cells in zip(self._columns, source.cells, strict=True):
            values, causes = column.map(cells)
            arrays.append(values)
            for row, cause in causes:
                if row not in source.problems:
                    reasons[row].append(Reason(column.name, cause))
        batch = Batch(pa.table(arrays, names=self._names), identity)
        if not reasons:
            return Mapped(batch, len(source))
        as_found = Batch(pa.table([cells.values for cells in source.cells], names=self._names), identity)
        rejected = set_aside(as_found, reasons)
        kept = pc.invert(pc.is_in(numbers, rejected.rows.identity["number"].combine_chunks()))
        return Mapped(batch.filter(kept), len(source), rejected, unsifted=batch)


def set_aside(batch: Batch, reasons: Mapping[int, list[Reason]], details: Sequence[str] = ()) -> Rejected:
    rows = sorted(reasons)
    taken = Batch(batch.data.take(rows), batch.identity.take(rows))
    return Rejected([reasons[row] for row in rows], taken, details)

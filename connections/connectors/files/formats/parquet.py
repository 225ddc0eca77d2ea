"""Parquet. Its columns have types, and lists and structures become JSON."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from connections.connectors.base.batch import Cells, arrow_type
from connections.connectors.base.types import MAX_PRECISION, ColumnType, Kind
from connections.connectors.files.formats.errors import InvalidFile, damaged
from connections.connectors.files.formats.headers import Row, column_names
from connections.connectors.files.formats.limits import (
    MAX_DEPTH,
    MAX_ROW_GROUP_BYTES,
    in_units,
    limit_columns,
    too_deep,
)
from connections.connectors.files.formats.table import NamedPicks, Offer, Part, Table
from connections.connectors.sql.cells import take
from connections.connectors.sql.results import ResultColumn

_PART_ROWS = 20_000
_PART_BYTES = 8 * 2**20
_encode = msgspec.json.Encoder(decimal_format="number").encode


class ParquetTable(Table):
    place = "row"

    @cached_property
    def _types(self) -> list[tuple[str, ColumnType]]:
        with self._opened() as file:
            schema = file.schema_arrow
            if any(column.path.count(".") > MAX_DEPTH for column in file.schema):
                raise too_deep()
        limit_columns(len(schema))
        return list(zip(column_names(Row(0, schema.names), len(schema)), map(_column_type, schema.types), strict=True))

    @cached_property
    def names(self) -> list[str]:
        return [name for name, _ in self._types]

    def offers(self) -> list[Offer]:
        return [Offer((name,), own) for name, own in self._types]

    def parts(self, picks: NamedPicks, described: Sequence[str]) -> Generator[Part, None, None]:
        positions, rows = self.positions(picks, described), 0
        with self._opened() as file:
            names = file.schema_arrow.names
            # Arrow takes a name for the beginning of a path, which only plain and different names cannot be.
            is_plain = len(set(names)) == len(names) and not any("." in name for name in names)
            read = sorted({n for n in positions if n is not None} or {0}) if is_plain else range(len(names))
            for batch in _batches(file, [names[n] for n in read] if is_plain else None):
                self.control.check()
                cells, stored = [], {}
                for number, ((name, pick), position) in enumerate(zip(picks, positions, strict=True)):
                    if position is None:
                        cells.append(Cells(pa.nulls(len(batch), pa.string())))
                        continue
                    own = self._types[position][1]
                    values = _in_engine_type(batch.column(read.index(position)), own)
                    cells += take(values, ResultColumn(name, own), [pick], self.zone)
                    if pick.kind.is_number and (own.kind is not Kind.STRING or pick.fields):
                        stored[number] = values.is_valid()
                yield Part(cells, pa.arange(rows + 1, rows + 1 + len(batch)), stored=stored)
                rows += len(batch)

    @contextmanager
    def _opened(self) -> Iterator[pq.ParquetFile]:
        with self.file.open() as stream:
            try:
                yield pq.ParquetFile(stream, buffer_size=2**20, pre_buffer=False, page_checksum_verification=True)
            except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
                if isinstance(error, OSError) and error.errno:  # which is the stream's
                    raise
                raise damaged("Parquet", error) from None


def _batches(file: pq.ParquetFile, columns: list[str] | None) -> Iterator[pa.RecordBatch]:
    groups = [file.metadata.row_group(number) for number in range(file.num_row_groups)]
    if any(group.total_byte_size > MAX_ROW_GROUP_BYTES for group in groups):
        raise InvalidFile(f"A row group unpacks to more than {in_units(MAX_ROW_GROUP_BYTES)}, which is the limit.")
    for number, group in enumerate(groups):
        size = max(1, min(_PART_ROWS, _PART_BYTES * group.num_rows // max(1, group.total_byte_size)))
        yield from file.iter_batches(size, [number], columns, use_threads=False)


def _column_type(own: pa.DataType) -> ColumnType:
    if pa.types.is_dictionary(own):
        return _column_type(own.value_type)
    if pa.types.is_timestamp(own):
        return ColumnType(Kind.TIMESTAMP if own.tz else Kind.LOCAL_TIMESTAMP)
    if pa.types.is_decimal(own) and own.precision <= MAX_PRECISION:
        return ColumnType(Kind.DECIMAL, precision=own.precision, scale=own.scale)
    if own == pa.uint64():
        return ColumnType(Kind.DECIMAL, precision=20)
    kinds = {
        Kind.INTEGER: pa.types.is_integer(own),
        Kind.DOUBLE: pa.types.is_floating(own),
        Kind.BOOLEAN: pa.types.is_boolean(own),
        Kind.DATE: pa.types.is_date(own),
        Kind.TIME: pa.types.is_time(own),
        Kind.UUID: own == pa.uuid(),
        Kind.JSON: pa.types.is_nested(own) or isinstance(own, pa.JsonType),
        Kind.BINARY: "binary" in str(own),
    }
    return ColumnType(next((kind for kind, fits in kinds.items() if fits), Kind.STRING))


def _in_engine_type(values: pa.Array, own: ColumnType) -> pa.Array:
    values.validate(full=True)
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    if isinstance(values, pa.ExtensionArray):
        values = values.storage
    if pa.types.is_nested(values.type):
        objects = values.to_pylist(maps_as_pydicts="strict")
        return pa.array([None if each is None else _encode(each) for each in objects], pa.string())
    match own.kind:
        case Kind.TIMESTAMP | Kind.LOCAL_TIMESTAMP:
            wanted = pa.timestamp("us", values.type.tz and "UTC")
            return values.cast(options=pc.CastOptions(wanted, allow_time_truncate=True))
        case Kind.DOUBLE if values.type != pa.float64():
            # By way of its spelling, so that 0.1 stays 0.1.
            return values.cast(pa.float32()).cast(pa.string()).cast(pa.float64())
        case Kind.DECIMAL if values.type == pa.uint64():
            return values.cast(pa.string())
        case Kind.STRING if pa.types.is_decimal(values.type):
            return values
    return values.cast(options=pc.CastOptions(arrow_type(own), allow_time_truncate=True))

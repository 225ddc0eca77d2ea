"""Arrow columns as the rows of a binary COPY: for each field its length, then its bytes, high byte first.

The server checks no types in this format, so each column must have exactly its table column's type.
"""

import array
import struct
import sys
from collections.abc import Iterator, Sequence
from functools import lru_cache

import pyarrow as pa
import pyarrow.compute as pc

from connections.connectors.base.batch import as_text
from connections.connectors.base.types import Kind

HEADER = b"PGCOPY\n\xff\r\n\0" + struct.pack("!ii", 0, 0)
TRAILER = struct.pack("!h", -1)

_EPOCH_DAYS = 10_957  # PostgreSQL counts from 2000, and Arrow from 1970
_EPOCH_MICROSECONDS = _EPOCH_DAYS * 86_400 * 10**6
_JSONB_VERSION = b"\x01"
_DIGITS_IN_A_WORD = 18
_WORD_CODES = {2: "h", 4: "i", 8: "q"}


def _constant(layout: str, *numbers: int) -> pa.Scalar:
    return pa.scalar(struct.pack(layout, *numbers), pa.binary())


_NULL = _constant("!i", -1)
_NO_LENGTH = pa.scalar(-1, pa.int32())
# So many stay in the processor's cache while they are put in order.
_PIECES_AT_ONCE = 2**18


def encode_rows(rows: pa.RecordBatch, is_jsonb: Sequence[bool]) -> Iterator[memoryview]:
    pieces = [_constant("!h", rows.num_columns)]
    for values, jsonb in zip(rows.columns, is_jsonb, strict=True):
        pieces += _field(
            pc.binary_join_element_wise(_JSONB_VERSION, values.view(pa.binary()), b"") if jsonb else values
        )
    step = min(len(rows), _PIECES_AT_ONCE // len(pieces))
    constants = {n: pa.repeat(piece, step) for n, piece in enumerate(pieces) if isinstance(piece, pa.Scalar)}
    for start in range(0, len(rows), step or 1):
        count = min(step, len(rows) - start)
        columns = [
            constants[n][:count] if n in constants else piece[start : start + count] for n, piece in enumerate(pieces)
        ]
        # Twice as quick as joining them.
        ordered = pc.take(pa.concat_arrays(columns), _row_by_row(count, len(pieces)), boundscheck=False)
        _, ends, data = ordered.buffers()
        yield memoryview(data).cast("B")[: memoryview(ends).cast("i")[len(ordered)]]


@lru_cache(maxsize=4)
def _row_by_row(rows: int, columns: int) -> pa.Array:
    """The places of values that lie column after column."""
    cells = pa.arange(0, rows * columns)
    row = pc.divide(cells, columns)
    column = pc.subtract(cells, pc.multiply(row, columns))
    return pc.add(pc.multiply(column, rows), row).cast(pa.int32())


def _field(values: pa.Array) -> list[pa.Array | pa.Scalar]:
    """Pieces of which the nulls add nothing."""
    if pa.types.is_boolean(values.type):
        return [pc.if_else(values, _constant("!ib", 1, 1), _constant("!ib", 1, 0)).fill_null(_NULL)]
    if pa.types.is_string(values.type) or pa.types.is_binary(values.type):
        return [_big_endian(pc.binary_length(values).fill_null(_NO_LENGTH)), values.view(pa.binary())]
    if pa.types.is_decimal(values.type):
        length, content = _numeric(values)
    elif pa.types.is_fixed_size_binary(values.type):
        length, content = values.type.byte_width, [values.cast(pa.binary())]
    else:
        if pa.types.is_timestamp(values.type):
            values = pc.subtract(values.view(pa.int64()), pa.scalar(_EPOCH_MICROSECONDS, pa.int64()))
        elif pa.types.is_date(values.type):
            values = pc.subtract(values.view(pa.int32()), pa.scalar(_EPOCH_DAYS, pa.int32()))
        length, content = values.type.byte_width, [_big_endian(values)]
    prefix = _constant("!i", length)
    return [pc.if_else(values.is_valid(), prefix, _NULL) if values.null_count else prefix, *content]


def _big_endian(values: pa.Array) -> pa.Array:
    width, (validity, data) = values.type.byte_width, values.buffers()
    if values.offset:
        return _big_endian(pa.concat_arrays([values]))
    words = array.array(_WORD_CODES[width])
    words.frombytes(data[: width * len(values)])
    if sys.byteorder == "little":
        words.byteswap()
    return pa.Array.from_buffers(pa.binary(width), len(values), [validity, pa.py_buffer(words)]).cast(pa.binary())


def _numeric(values: pa.Array) -> tuple[int, list[pa.Array]]:
    """Digits in base 10,000, as many for every value: the server strips the zeros at both ends."""
    precision, scale = values.type.precision, values.type.scale
    whole, fraction = max(-(-(precision - scale) // 4), 1), -(-scale // 4)
    count = whole + fraction
    if precision - scale + 4 * fraction <= _DIGITS_IN_A_WORD:
        signed = values.cast(pa.decimal64(_DIGITS_IN_A_WORD, 4 * fraction)).view(pa.int64())
        is_negative, rest, groups = pc.less(signed, 0), pc.abs(signed), list[pa.Array]()
        for _ in range(count):
            rest, number = pc.divide(rest, 10_000), rest
            groups.insert(0, pc.subtract(number, pc.multiply(rest, 10_000)))
    else:
        text = as_text(values, Kind.DECIMAL)
        is_negative, digits = pc.starts_with(text, "-"), pc.replace_substring(pc.ascii_ltrim(text, "-"), ".", "")
        digits = pc.ascii_rpad(pc.ascii_lpad(digits, 4 * whole + scale, "0"), 4 * count, "0").view(pa.binary())
        groups = [pc.binary_slice(digits, 4 * n, 4 * n + 4).view(pa.string()) for n in range(count)]
    negative, positive = (_constant("!hhHh", count, whole - 1, sign, scale) for sign in (0x4000, 0))
    return 8 + 2 * count, [
        pc.if_else(is_negative, negative, positive),
        *(_big_endian(each.cast(pa.int16())) for each in groups),
    ]

"""Lays columns of bytes out row after row, as a file or a COPY has them."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import groupby
from typing import TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

# Texts or bytes, of which a null adds nothing, or what every row has.
Piece: TypeAlias = pa.Array | bytes

# So many stay in the processor's cache while they are put in order.
_VALUES_AT_ONCE = 2**18


def interleaved(pieces: Sequence[Piece], rows: int) -> Iterator[memoryview]:
    """Taking the values in order is twice as quick as Arrow's join."""
    step = max(min(rows, _VALUES_AT_ONCE // len(pieces)), 1)
    columns: list[tuple[pa.Array, bool]] = []
    for is_constant, group in groupby(pieces, lambda piece: isinstance(piece, bytes)):
        run: list[pa.Array] = list(group)
        arrays = [pa.repeat(b"".join(run), step)] if is_constant else run
        columns += [(each.view(pa.binary()), is_constant) for each in arrays]
    for start in range(0, rows, step):
        count = min(step, rows - start)
        values = pa.concat_arrays([each.slice(0 if is_constant else start, count) for each, is_constant in columns])
        ordered = pc.take(values, _row_by_row(count, len(columns)), boundscheck=False)
        _, ends, data = ordered.buffers()
        yield memoryview(data).cast("B")[: memoryview(ends).cast("i")[len(ordered)]]


@lru_cache(maxsize=4)
def _row_by_row(rows: int, columns: int) -> pa.Array:
    """The places of values that lie column after column."""
    cells = pa.arange(0, rows * columns)
    row = pc.divide(cells, columns)
    column = pc.subtract(cells, pc.multiply(row, columns))
    return pc.add(pc.multiply(column, rows), row).cast(pa.int32())

"""Arrow columns as the VALUES of INSERT statements.

LOAD DATA LOCAL would let the server read the worker's files, and changes values where INSERT refuses them.
"""

from bisect import bisect_right
from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from connections.connectors.base.batch import as_hex, as_text, kind_of
from connections.connectors.base.types import Kind

_BARE = (Kind.INTEGER, Kind.DECIMAL, Kind.DOUBLE, Kind.BOOLEAN)
_NULL = pa.scalar("NULL", pa.string())


def encode_rows(columns: Sequence[pa.Array]) -> pa.Array:
    """Each row in brackets, with a comma before it."""
    pieces: list[pa.Array | str] = []
    text = ",("
    for values in columns:
        opening, content, closing = _literals(values)
        if values.null_count:
            quoted = pc.binary_join_element_wise(opening, content, closing, "") if closing else content
            opening, content, closing = "", quoted.fill_null(_NULL), ""
        pieces += [text + opening, content]
        text = closing + ","
    return pc.binary_join_element_wise(*pieces, text[:-1] + ")", "")


def in_statements(rows: pa.Array, most_bytes: int) -> Iterator[memoryview]:
    """Lists of rows, each within that size unless it has only one."""
    _, offset_buffer, data = rows.buffers()
    offsets, start = memoryview(offset_buffer).cast("i")[: len(rows) + 1], 0
    while start < len(rows):
        end = max(start + 1, bisect_right(offsets, offsets[start] + most_bytes) - 1)
        yield memoryview(data).cast("B")[offsets[start] + 1 : offsets[end]]
        start = end


def _literals(values: pa.Array) -> tuple[str, pa.Array, str]:
    kind = kind_of(values)
    if kind in _BARE:
        return "", as_text(values, kind), ""
    if kind is Kind.BINARY:
        return "X'", as_hex(values).view(pa.string()), "'"
    if kind is Kind.TIMESTAMP:  # the session is in UTC
        return "'", values.view(pa.timestamp("us")).cast(pa.string()), "'"
    if kind is not Kind.STRING:
        return "'", as_text(values, kind), "'"
    whole = (values.buffers()[2] or pa.py_buffer(b"")).to_pybytes()
    for special in "\\'":
        if special.encode() in whole:
            values = pc.replace_substring(values, special, 2 * special)
    return "'", values, "'"

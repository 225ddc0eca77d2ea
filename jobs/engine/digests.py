"""Tells rows apart by their content."""

from collections.abc import Sequence
from hashlib import blake2b

import pyarrow as pa
import pyarrow.compute as pc

from connections.connectors.base.batch import as_text, kind_of


def digests(columns: Sequence[pa.Array]) -> pa.Array:
    """64 bits for each row. Those of several rows may be summed."""
    texts = [as_text(each, kind_of(each)).cast(pa.binary()) for each in columns]
    # Neither byte is in any UTF-8 text.
    rows = pc.binary_join_element_wise(*texts, b"\xff", null_handling="replace", null_replacement=b"\xfe")
    packed = b"".join([blake2b(row, digest_size=8).digest() for row in rows.to_pylist()])
    return pa.Array.from_buffers(pa.uint64(), len(rows), [None, pa.py_buffer(packed)])

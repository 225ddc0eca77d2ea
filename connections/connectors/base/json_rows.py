"""Turns pages of JSON rows into Arrow columns.

Once each column's shape is known, msgspec decodes a whole page in one call. A column that breaks its shape
is tried with a new one, and at last picked cell by cell.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import msgspec
import pyarrow as pa
from msgspec import Raw

from connections.connectors.base.batch import Cells
from connections.connectors.base.cells import decode_exactly, pick_one_by_one
from connections.connectors.base.json_shapes import Mismatch, Node, Shape, values_at
from connections.connectors.base.source import Pick

# A column that has broken its shape this often is decoded apart, so that it does not spoil whole pages.
_IRREGULAR = 3
_ROWS_AT_ONCE = 2000


class RowDecoder:
    """Decodes rows that are arrays of cells or, if `keyed`, objects. Safe to share between threads.

    `unpack(body, row_type)` finds the rows in a page. It lets msgspec's `ValidationError` through.
    """

    def __init__(
        self, names: Sequence[str], keyed: bool, picks: Sequence[Pick], unpack: Callable[[bytes, Any], list]
    ) -> None:
        self._names = names
        self._keyed = keyed
        self._unpack = unpack
        self._picks = picks
        self._picks_at = [[pick for pick in picks if pick.position == n] for n in range(len(names))]
        self._shapes: list[Shape | None] = [None] * len(names)
        self._breaks: Counter[int] = Counter()
        self._plain = self._plan = self._row_plan([None] * len(names))

    def _row_plan(self, shapes: list[Shape | None]) -> tuple[Any, list[Shape | None]]:
        nodes = [shape.root if shape else Node() for shape in shapes]
        row_type = msgspec.defstruct(
            "Row",
            # An object leaves out its nulls, but an array must have every cell.
            [node.as_field(f"c{n}") if self._keyed else (f"c{n}", node.type()) for n, node in enumerate(nodes)],
            rename={f"c{n}": name for n, name in enumerate(self._names)} if self._keyed else None,
            array_like=not self._keyed,
            forbid_unknown_fields=True,
            gc=False,
        )
        return row_type, shapes

    def columns(self, body: bytes) -> list[list[Any]]:
        """Whole cells, for looking at a few rows."""
        rows = self._unpack(body, self._plain[0])
        return [[decode_exactly(getattr(row, f"c{n}")) for row in rows] for n in range(len(self._names))]

    def decode(self, body: bytes) -> list[Cells]:
        """One `Cells` for each pick."""
        if self._plan is not self._plain:
            with suppress(msgspec.ValidationError, Mismatch):
                return self._decode(body, *self._plan)
        cells = self._decode(body, *self._plain)
        self._plan = self._row_plan([s if self._breaks[n] < _IRREGULAR else None for n, s in enumerate(self._shapes)])
        return cells

    def _decode(self, body: bytes, row_type: Any, shapes: list[Shape | None]) -> list[Cells]:
        rows = self._unpack(body, row_type)
        if not rows:
            return [Cells(pa.array([], pa.string())) for _ in self._picks]
        parts = []
        while rows:
            # A few at a time, and freed at once, so that they stay in the processor's cache for all columns.
            parts.append(self._take(rows[-_ROWS_AT_ONCE:], shapes))
            del rows[-_ROWS_AT_ONCE:]
        return [Cells.join(column) for column in zip(*reversed(parts), strict=True)]

    def _take(self, rows: list[Any], shapes: list[Shape | None]) -> list[Cells]:
        taken = [
            iter(shape.take(rows, f"c{n}") if shape else self._decode_apart(n, values_at(f"c{n}")(rows, None)))
            for n, shape in enumerate(shapes)
        ]
        return [next(taken[pick.position]) for pick in self._picks]

    def _decode_apart(self, position: int, cells: list[Raw]) -> list[Cells]:
        picks, known = self._picks_at[position], self._shapes[position]
        if known:
            with suppress(Mismatch):
                return known.decode(cells)
            self._breaks[position] += 1
        for native in (True, False):
            with suppress(Mismatch):
                shape = Shape(picks, cells, native)
                decoded = shape.decode(cells)
                self._shapes[position] = shape
                return decoded
        whole = decode_exactly(b"[%b]" % b",".join(cells))
        return pick_one_by_one(whole, picks)

"""Turns pages of JSON rows into Arrow columns without running Python for each cell.

The first cell of a column shows where its picks lead. From that comes a msgspec type that fits only cells
of the same shape, and msgspec decodes whole pages with it. A column that breaks its type is tried with a
new one, and at last picked cell by cell.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import repeat
from operator import attrgetter
from typing import Annotated, Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Raw

from connections.connectors.base.batch import Cells
from connections.connectors.base.cells import decode_exactly, find, pick_one_by_one
from connections.connectors.base.source import Fields, Pick
from connections.connectors.base.types import Kind

_NULL = Raw(b"null")
_TEXT = str | None
# Beyond this a double skips whole numbers, which conversion must see in writing.
_DOUBLE = Annotated[float, msgspec.Meta(gt=-(2**53), lt=2**53)] | None
_compact = partial(msgspec.json.format, indent=-1)


class _Mismatch(Exception):
    """The cells do not have the shape that was expected."""


@dataclass
class _Node:
    """A place in a cell: either a `leaf` type to decode, or an object with `children`."""

    leaf: Any = None
    required: bool = False
    children: dict[str, "_Node"] = field(default_factory=dict)

    def add(self, path: Fields, leaf: Any, optional_steps: int) -> None:
        node = self
        for depth, name in enumerate(path):
            if node.leaf is not None or not isinstance(name, str):
                raise _Mismatch
            node = node.children.setdefault(name, _Node())
            node.required |= depth >= optional_steps
        if node.children or node.leaf not in (None, leaf):
            raise _Mismatch
        node.leaf = leaf

    def type(self) -> Any:
        if not self.children:
            return self.leaf or Raw
        fields = [child.as_field(f"f{number}") for number, child in enumerate(self.children.values())]
        names = {f"f{number}": name for number, name in enumerate(self.children)}
        return msgspec.defstruct("Cell", fields, rename=names, kw_only=True, gc=False) | None

    def as_field(self, name: str) -> tuple:
        decoded_as = self.type()
        if self.required:
            return name, decoded_as
        return name, decoded_as, _NULL if decoded_as is Raw else None

    def values_at(self, path: Fields, values: Iterable[Any]) -> tuple[Any, list[Any]]:
        node = self
        for name in path:
            attribute = f"f{list(node.children).index(str(name))}"
            node = node.children[str(name)]
            values = map(getattr, values, repeat(attribute), repeat(_NULL if node.leaf is Raw else None))
        return node.leaf, list(values)


class _Shape:
    """How the picks of one column are decoded, judging by some of its cells."""

    def __init__(self, picks: list[Pick], cells: Sequence[Raw]) -> None:
        self.root = _Node()
        self._picks = picks
        self._paths: list[Fields] = []
        examples = [decode_exactly(cell) for cell in [c for c in cells if c != _NULL][:50]] if picks else []
        for pick in picks:
            candidates = (find(example, pick) for example in examples)
            found = next((each for each in candidates if each.value is not None), None)
            path = found.path if found else pick.fields
            if pick.kind is Kind.JSON:
                leaf: Any = Raw
            elif found is None or isinstance(found.value, str):
                leaf = _TEXT
            else:
                leaf = _DOUBLE if pick.kind is Kind.DOUBLE else Raw
            self.root.add(path, leaf, len(pick.fields))
            for beside in self._beside(pick, path):
                self.root.add(beside, _TEXT, len(beside))
            self._paths.append(path)
        self._decoder = msgspec.json.Decoder(list[self.root.type()])  # type: ignore[misc]

    @staticmethod
    def _beside(pick: Pick, path: Fields) -> list[Fields]:
        is_magnitude = pick.measured and path[-1:] == ("magnitude",)
        return [(*path[:-1], "units"), (*path[:-1], "magnitude_status")] if is_magnitude else []

    def decode(self, cells: Sequence[Raw]) -> list[Cells]:
        try:
            return self.take(self._decoder.decode(b"[%b]" % b",".join(cells)))
        except msgspec.ValidationError:
            raise _Mismatch from None

    def take(self, cells: Iterable[Any]) -> list[Cells]:
        cells = list(cells) if self._picks else []
        return [
            Cells(
                self._array(path, cells, pick.kind),
                {},
                *(self._array(beside, cells, Kind.STRING) for beside in self._beside(pick, path)),
            )
            for pick, path in zip(self._picks, self._paths, strict=True)
        ]

    def _array(self, path: Fields, cells: list[Any], kind: Kind) -> pa.Array:
        leaf, values = self.root.values_at(path, cells)
        if leaf is not Raw:
            return pa.array(values, pa.float64() if leaf is _DOUBLE else pa.string())
        # Valid JSON holds no NUL byte, so the texts can be joined with one, and split again by Arrow.
        joined = b"\0".join(map(_compact, values) if kind is Kind.JSON else values)
        if kind is not Kind.JSON and any(mark in joined for mark in b'"[{'):
            raise _Mismatch
        texts = pc.split_pattern(pa.array([joined], pa.string()), "\0").values
        return pc.if_else(pc.equal(texts, "null"), None, texts) if b"null" in joined else texts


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
        self._shapes: list[_Shape | None] = [None] * len(names)
        # Columns that have broken their shape are decoded apart, so that they do not spoil whole pages.
        self._irregular: set[int] = set()
        self._plain = self._row_plan([None] * len(names))
        self._plan = self._plain

    def _row_plan(self, shapes: list[_Shape | None]) -> tuple[Any, list[_Shape | None]]:
        nodes = [shape.root if shape else _Node() for shape in shapes]
        row_type = msgspec.defstruct(
            "Row",
            [node.as_field(f"c{n}")[: 3 if self._keyed else 2] for n, node in enumerate(nodes)],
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
            try:
                return self._decode(body, *self._plan)
            except (msgspec.ValidationError, _Mismatch):
                pass
        cells = self._decode(body, *self._plain)
        if len(cells[0].values):
            self._plan = self._row_plan([None if n in self._irregular else s for n, s in enumerate(self._shapes)])
        return cells

    def _decode(self, body: bytes, row_type: Any, shapes: list[_Shape | None]) -> list[Cells]:
        rows = self._unpack(body, row_type)
        if not rows:
            return [Cells(pa.array([], pa.string())) for _ in self._picks]
        taken = []
        for position, shape in enumerate(shapes):
            cells = map(attrgetter(f"c{position}"), rows)
            taken.append(iter(shape.take(cells) if shape else self._decode_column(position, list(cells))))
        return [next(taken[pick.position]) for pick in self._picks]

    def _decode_column(self, position: int, cells: list[Raw]) -> list[Cells]:
        picks, known = self._picks_at[position], self._shapes[position]
        if known:
            try:
                return known.decode(cells)
            except _Mismatch:
                self._irregular.add(position)
        try:
            shape = _Shape(picks, cells)
            decoded = shape.decode(cells)
        except _Mismatch:
            whole = decode_exactly(b"[%b]" % b",".join(cells))
            return [pick_one_by_one(whole, pick) for pick in picks]
        self._shapes[position] = shape
        return decoded

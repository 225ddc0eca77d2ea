"""What CSV and Excel share: rows of texts under a header, with empty rows between them and perhaps totals below."""

import re
from abc import abstractmethod
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc

from connections.connectors.base.batch import Cells
from connections.connectors.base.types import Kind
from connections.connectors.files.formats.table import NamedPicks, Part, Table
from connections.connectors.sql.cells import take
from connections.connectors.sql.results import ResultColumn

SPACES = " \t\xa0"

_TOTAL = re.compile(r"((grand )?totals?|totale|totaal|sum|summe|gesamt|skupaj|ukupno) ?:?", re.IGNORECASE)
_IS_TOTAL = "looks like a row of totals: footer_rows: 1 leaves it out, and footer_rows: 0 loads it"


@dataclass(frozen=True)
class Grid:
    """Rows with all their columns, in which an empty cell is null.

    By column, `stored` marks the numbers, and `flaws` gives the cause for each cell that is unusable.
    """

    columns: list[pa.Array]
    lines: pa.Array
    problems: pa.Array | None = None
    stored: dict[int, pa.Array] = field(default_factory=dict)
    flaws: dict[int, pa.Array] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.lines)

    def only(self, rows: slice | pa.Array) -> "Grid":
        def kept(values: pa.Array) -> pa.Array:
            return values[rows] if isinstance(rows, slice) else values.filter(rows)

        return Grid(
            list(map(kept, self.columns)),
            kept(self.lines),
            None if self.problems is None else kept(self.problems),
            *({n: kept(values) for n, values in each.items()} for each in (self.stored, self.flaws)),
        )

    def without_empty_rows(self) -> "Grid":
        if not all(column.null_count for column in self.columns):
            return self
        arrays = self.columns if self.problems is None else [*self.columns, self.problems]
        return self.only(reduce(pc.or_, (values.is_valid() for values in arrays)))


class GridTable(Table):
    @abstractmethod
    def grids(self) -> Generator[Grid, None, None]:
        """The rows below the header."""

    def parts(self, picks: NamedPicks, described: Sequence[str]) -> Generator[Part, None, None]:
        positions = self.positions(picks, described)
        with closing(self.grids()) as grids:
            for grid in _without_footer(map(Grid.without_empty_rows, grids), self.layout.footer_rows):
                self.control.check()
                cells, stored = [], {}
                for number, ((name, pick), position) in enumerate(zip(picks, positions, strict=True)):
                    if position is None:
                        cells.append(Cells(pa.nulls(len(grid), pa.string())))
                        continue
                    found = Cells(grid.columns[position])
                    if pick.fields or pick.kind is Kind.JSON:
                        [found] = take(found.values, ResultColumn(name, None), [pick], self.zone)
                    if pick.fields:
                        stored[number] = found.values.is_valid()
                    elif position in grid.stored:
                        stored[number] = grid.stored[position]
                    cells.append(replace(found, problems=found.problems | by_row(grid.flaws.get(position))))
                yield Part(cells, grid.lines, by_row(grid.problems), stored)


def by_row(causes: pa.Array | None) -> dict[int, str]:
    if causes is None:
        return {}
    return dict(zip(pc.indices_nonzero(causes.is_valid()).to_pylist(), causes.drop_null().to_pylist(), strict=True))


def _without_footer(grids: Iterable[Grid], footer_rows: int | None) -> Iterator[Grid]:
    held: list[Grid] = []
    for grid in filter(len, grids):
        held.append(grid)
        while sum(map(len, held[1:])) >= (footer_rows or 1):
            yield held.pop(0)
    if held and footer_rows is None:
        yield _with_totals_marked(held[0])
    elif held and (kept := sum(map(len, held)) - (footer_rows or 0)) > 0:
        yield held[0].only(slice(kept))


def _with_totals_marked(grid: Grid) -> Grid:
    first = next(filter(None, (column[-1].as_py() for column in grid.columns)), "")
    if not _TOTAL.fullmatch(first):
        return grid
    above = pa.nulls(len(grid), pa.string()) if grid.problems is None else grid.problems
    return replace(grid, problems=pa.concat_arrays([above[:-1], pa.array([_IS_TOTAL])]))

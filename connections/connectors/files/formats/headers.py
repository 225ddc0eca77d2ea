"""Finds the row that names the columns, among a file's first rows."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from connections.connectors.files.formats.errors import InvalidFile

HEAD_ROWS = 200

_TITLE_ROWS = 50
_VALUE = re.compile(r"[-+]?[0-9][-+0-9.,:/ TZ]*|true|false", re.IGNORECASE)


class Row(NamedTuple):
    line: int
    cells: Sequence[str | None]
    problem: str | None = None

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))

    @property
    def extent(self) -> int:
        return max((n for n, cell in enumerate(self.cells, 1) if cell), default=0)

    @property
    def could_be_header(self) -> bool:
        return not self.problem and not any(_VALUE.fullmatch(cell) for cell in self.cells if cell)


def likely_header(rows: Sequence[Row]) -> Row:
    """The first of these filled rows, unless it is a title: the table below it is wider, and begins with names."""
    header = rows[0]
    filled = [row.filled for row in rows]
    for number, row in enumerate(rows[:_TITLE_ROWS]):
        if filled[number] > header.filled and row.could_be_header:
            wider = [count > header.filled for count in filled[number + 1 :]]
            lacks_one_name = header.extent == row.extent == header.filled + 1 > 2
            if (2 * sum(wider) > len(wider) or header.filled == 1) and not lacks_one_name:
                header = row
    return header


def find_header(rows: Sequence[Row], header_row: int | None) -> Row:
    """For a file without one, it is an empty row on line 0."""
    if header_row == 0:
        return Row(0, [])
    if not rows:
        raise InvalidFile("The file is empty: it has not even a header.")
    if header_row:
        if header := next((row for row in rows if row.line == header_row and not row.problem), None):
            return header
        raise InvalidFile(f"header_row is {header_row}, but that line holds no names.")
    if not (header := likely_header(rows)).could_be_header:
        raise InvalidFile(
            f"Line {header.line} looks like data, not like the names of columns. "
            "Set header_row to the line that has them, or to 0 if none does."
        )
    return header


def column_names(header: Row, width: int) -> list[str]:
    """A name that is repeated gets a number each time, so that a mapping must say which it means."""
    cells = [*header.cells, *[None] * width][:width]
    names = [" ".join((cell or "").split()) or f"column_{number}" for number, cell in enumerate(cells, 1)]
    counts, seen = Counter(names), Counter[str]()
    for position, name in enumerate(names):
        if counts[name] > 1:
            seen[name] += 1
            names[position] = f"{name} #{seen[name]}"
    return names

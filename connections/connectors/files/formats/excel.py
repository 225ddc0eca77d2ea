"""Workbooks: .xlsx, .xls and .ods."""

from collections.abc import Generator
from dataclasses import dataclass
from datetime import date, time, timedelta
from decimal import Decimal
from functools import cached_property
from itertools import islice
from typing import Any

import pyarrow as pa
from python_calamine import CellError

from connections.connectors.files.formats.errors import InvalidFile
from connections.connectors.files.formats.grid import SPACES, Grid
from connections.connectors.files.formats.grid_table import GridTable
from connections.connectors.files.formats.headers import HEAD_ROWS, Row, column_names, find_header
from connections.connectors.files.formats.limits import limit_columns
from connections.connectors.files.formats.workbook import load_sheet
from connections.connectors.files.formats.xlsx_survey import Place

_PART_CELLS = 200_000
_ROUNDED = "is a whole number of more than 15 digits, and a spreadsheet keeps only 15: store it as text"
_IS_ERROR = "is a spreadsheet's error, such as #N/A: empty_values can name those that stand for no value"


@dataclass(frozen=True)
class _Flawed:
    text: str
    cause: str


class ExcelTable(GridTable):
    place = "row"

    @property
    def presumes_point(self) -> bool:
        return False

    @cached_property
    def _sheet(self) -> tuple[list[list[Any]], list[tuple[Place, Place]]]:
        """Its rows from A1 on, and its merged cells."""
        with self.file.open() as stream:
            sheet, survey, merged = load_sheet(stream.read(), self.layout.sheet, self.control)
        if survey.has_hidden_rows:
            self.warn("A sheet has hidden or filtered rows. They were read like the others.")
        rows: list[list[Any]] = sheet.to_python(skip_empty_area=False, preserve_errors=True, empty_as_none=True)
        height, width = survey.size
        rows += [[] for _ in range(height - len(rows))]
        for row in rows:
            row += [None] * (width - len(row))
        for (row_number, column), mask in survey.masks.items():
            rows[row_number][column] = _masked(rows[row_number][column], mask)
        for (row_number, column), cause in survey.flaws.items():
            rows[row_number][column] = _Flawed("=", cause)
        return rows, merged

    @cached_property
    def head(self) -> tuple[list[Row], Row]:
        first = self.layout.header_row or 1
        rows = (
            Row(line, list(map(self._text, cells))) for line, cells in enumerate(self._sheet[0][first - 1 :], first)
        )
        filled = list(islice((row for row in rows if row.filled), HEAD_ROWS))
        return filled, find_header(filled, self.layout.header_row)

    @property
    def _header(self) -> Row:
        return self.head[1]

    @cached_property
    def _body(self) -> tuple[list[list[Any]], list[int]]:
        """The rows below the header, and the columns that have a name or a value."""
        (rows, merged), header = self._sheet, self._header
        for (top, left), (bottom, _) in merged:
            if header.line <= top < bottom and top < len(rows) and any(map(self._text, rows[top][left : left + 1])):
                if self.layout.merged_cells == "stop":
                    raise InvalidFile(
                        f"A merged cell spans the rows {top + 1} to {bottom + 1}. Set merged_cells to repeat, "
                        "which gives its value to each of them, or to first."
                    )
                for row in rows[top + 1 : bottom + 1]:
                    row[left] = rows[top][left] if self.layout.merged_cells == "repeat" else None
        body = rows[header.line :]
        named = [*header.cells, *[None] * len(rows[0])]
        return body, [n for n in range(len(rows[0])) if named[n] or any(self._text(row[n]) for row in body)]

    @cached_property
    def names(self) -> list[str]:
        _, columns = self._body
        limit_columns(len(columns))
        names = column_names(self._header, max(columns, default=0) + 1)
        return [names[n] for n in columns]

    def grids(self) -> Generator[Grid, None, None]:
        body, columns = self._body
        step = _PART_CELLS // max(1, len(columns))
        for start in range(0, len(body), step):
            rows, texts, stored, flaws = body[start : start + step], [], {}, {}
            for position, column in enumerate(columns):
                cells = [row[column] for row in rows]
                texts.append(pa.array(map(self._text, cells), pa.string()))
                stored[position] = pa.array([type(cell) in (int, float) for cell in cells])
                if any(causes := list(map(self._flaw, cells))):
                    flaws[position] = pa.array(causes, pa.string())
            first = self._header.line + start + 1
            yield Grid(texts, pa.arange(first, first + len(rows)), stored=stored, flaws=flaws)

    def _text(self, cell: Any) -> str | None:
        match cell:
            case None:
                return None
            case str():
                return (cell if self.layout.keep_spaces else cell.strip(SPACES)) or None
            case bool():
                return str(cell).lower()
            case int() | float():
                return f"{Decimal(repr(cell + 0)):f}".removesuffix(".0")
            case date() | time():
                return cell.isoformat()
            case timedelta():
                minutes, seconds = divmod(round(abs(cell).total_seconds()), 60)
                return f"{'-' * (cell.days < 0)}{minutes // 60:02}:{minutes % 60:02}:{seconds:02}"
        return cell.value if isinstance(cell, CellError) else str(cell.text)

    def _flaw(self, cell: Any) -> str | None:
        if isinstance(cell, int | float):
            return _ROUNDED if abs(cell) >= 1e15 else None
        if isinstance(cell, CellError):
            return None if cell.value in self.layout.empty_values else _IS_ERROR
        return cell.cause if isinstance(cell, _Flawed) else None


def _masked(cell: Any, mask: str) -> Any:
    """A whole number as a format such as 00000 or 000-00-0000 shows it."""
    if type(cell) not in (int, float) or not 0 <= cell < 1e15 or cell % 1:
        return cell
    digits = list(str(int(cell)).zfill(mask.count("0")))
    shown = [digits.pop() if mark == "0" else mark for mark in reversed(mask)]
    return "".join([*digits, *reversed(shown)])

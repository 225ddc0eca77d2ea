"""Each format is read back by a library that had no part in writing it."""

import csv
import gc
import io
import json
import math
import tempfile
from contextlib import closing
from datetime import UTC, date, datetime, time
from decimal import Decimal
from uuid import UUID
from xml.etree import ElementTree
from zipfile import ZipFile
from zoneinfo import ZoneInfo

import duckdb
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from python_calamine import CalamineWorkbook

from connections.connectors.base.batch import arrow_type
from connections.connectors.base.errors import StepError
from connections.connectors.base.target import TargetColumn
from connections.connectors.base.types import ColumnType
from connections.connectors.files.writing import excel, parquet, writer
from connections.connectors.files.writing.options import WritingOptions
from connections.connectors.files.writing.writer import FilePlan, open_writer, streamed
from projects.problems import InvalidDefinition

NAMES = ["a.csv", "a.xlsx", "a.jsonl", "a.parquet"]
ID = UUID(int=2**100)
EVERY_TYPE = {
    "STRING": 'ž "a",\r\nb',
    "INTEGER": -5,
    "DECIMAL(10,2)": Decimal("1.50"),
    "DOUBLE": 0.1 + 0.2,
    "BOOLEAN": True,
    "DATE": date(2024, 2, 29),
    "TIME": time(1, 2, 3),
    "TIMESTAMP": datetime(2024, 7, 1, 10, 0, 0, 250_000, UTC),
    "LOCAL_TIMESTAMP": datetime(2024, 7, 1, 10),
    "UUID": ID.bytes,
    "JSON": '{"a":\n1.10}',
    "BINARY": b"\0\xff",
}
WITH_NULLS = {written: [value, None] for written, value in EVERY_TYPE.items()}


class Pipe:
    """It can neither seek nor tell."""

    def __init__(self):
        self.content = b""

    def write(self, chunk):
        self.content += chunk


def prepared(name, values, names=None, **options):
    """`values` has each column's by its type."""
    columns = [TargetColumn(n, ColumnType.parse(t)) for n, t in zip(names or values, values, strict=True)]
    arrays = [pa.array(each, arrow_type(c.type)) for c, each in zip(columns, values.values(), strict=True)]
    plan = FilePlan(name, columns, WritingOptions.parse(options), ZoneInfo("Europe/Ljubljana"))
    return plan, pa.table(arrays, [column.name for column in columns])


def written(name, values, names=None, **options):
    (plan, table), pipe = prepared(name, values, names, **options), Pipe()
    with closing(open_writer(pipe, plan)) as opened:
        pipe.refusals = [(each.position, each.column) for each in opened.write(table)]
        opened.finish()
    pipe.warnings = opened.warnings
    return pipe


def csv_rows(file, **dialect):
    return list(csv.reader(io.StringIO(file.content.decode("utf-8-sig"), newline=""), **dialect))


def json_rows(file):
    return [json.loads(line, parse_float=Decimal) for line in file.content.decode().splitlines()]


def sheet_rows(file, sheet="Data"):
    book = CalamineWorkbook.from_filelike(io.BytesIO(file.content))
    return book.get_sheet_by_name(sheet, load_merged_cells=False).to_python()


def test_csv_has_every_type_and_tells_null_from_empty_text(tmp_path):
    assert csv_rows(written("a.csv", WITH_NULLS)) == [
        list(EVERY_TYPE),
        [
            *('ž "a",\r\nb', "-5", "1.50", "0.30000000000000004", "true", "2024-02-29", "01:02:03"),
            *("2024-07-01 10:00:00.250000+00:00", "2024-07-01 10:00:00", str(ID), '{"a":\n1.10}', "AP8="),
        ],
        [""] * 12,
    ]
    (tmp_path / "a.csv").write_bytes(written("a.csv", {"STRING": ["", None], "INTEGER": [1, 2]}).content)
    assert duckdb.read_csv(tmp_path / "a.csv", allow_quoted_nulls=False).fetchall() == [("", 1), (None, 2)]


def test_csv_follows_its_options():
    options = {"separator": "semicolon", "decimal_comma": True, "null_text": "NA", "byte_order_mark": False}
    file = written("a.csv", {"STRING": ["1.5", "NA"], "DOUBLE": [-1.5, None]}, ["t", "n"], **options)
    assert (file.content, file.warnings) == (b'"t";"n"\r\n"1.5";"-1,5"\r\n"NA";NA\r\n', [])
    assert csv_rows(written("a.TSV", {"STRING": ["a"], "INTEGER": [1]}), delimiter="\t")[1] == ["a", "1"]


def test_a_null_in_a_csv_of_one_column_is_not_a_line_that_readers_skip():
    file = written("a.csv", {"STRING": [None, "a"]})
    assert (csv_rows(file)[1:], "set null_text" in file.warnings[0]) == ([[""], ["a"]], True)


FORMULAS = ["=1+1", " @x", "+386", "-2+3", "\tx", "\r=1", "＝1", "\u200b\xa0=1", "-5\n=1"]


def test_no_text_in_a_csv_acts_as_a_formula_and_the_change_is_reported():
    file = written("a.csv", {"STRING": [*FORMULAS, "-5", "a=b"]}, ["=h"])
    assert csv_rows(file) == [["'=h"], *(["'" + text] for text in FORMULAS), ["-5"], ["a=b"]]
    assert file.warnings == [
        'In "=h", 10 values were given a \' in front, so as not to act as a formula in a spreadsheet.'
    ]


def test_such_text_can_be_rejected_instead(monkeypatch):
    monkeypatch.setattr(writer, "_ROWS_AT_ONCE", 2)
    values = {"STRING": ["=1", "=2", "a", "@3", "b"], "INTEGER": range(5)}
    file = written("a.csv", values, ["t", "n"], formula_text="reject")
    assert (csv_rows(file)[1:], file.refusals) == ([["a", "2"], ["b", "4"]], [(0, "t"), (1, "t"), (3, "t")])
    plan, table = prepared("a.csv", values, formula_text="reject")
    with pytest.raises(StepError, match="formula"):
        list(streamed(plan, [table]))


def test_json_lines_has_every_type_exactly():
    full, empty = json_rows(written("a.jsonl", WITH_NULLS))
    assert list(full.values()) == [
        *('ž "a",\r\nb', -5, Decimal("1.50"), Decimal("0.30000000000000004"), True, "2024-02-29", "01:02:03"),
        *("2024-07-01T10:00:00.250000+00:00", "2024-07-01T10:00:00", str(ID), {"a": Decimal("1.10")}, "AP8="),
    ]
    assert empty == dict.fromkeys(EVERY_TYPE)
    numbers = {"DOUBLE": [math.nan, -math.inf, 1e300], "DECIMAL(38,30)": [Decimal("1E-30"), Decimal(0), None]}
    assert [list(row.values()) for row in json_rows(written("a.jsonl", numbers))] == [
        ["NaN", Decimal("1E-30")],
        ["-Infinity", 0],
        [Decimal("1e300"), None],
    ]


def test_parquet_has_every_type_as_it_is(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "_ROWS_AT_ONCE", 1)
    monkeypatch.setattr(parquet, "_GROUP_BYTES", 1)
    (tmp_path / "a.parquet").write_bytes(written("a.parquet", WITH_NULLS).content)
    read = duckdb.read_parquet(str(tmp_path / "a.parquet"))
    assert list(map(str, read.types)) == [
        *("VARCHAR", "BIGINT", "DECIMAL(10,2)", "DOUBLE", "BOOLEAN", "DATE", "TIME", "TIMESTAMP WITH TIME ZONE"),
        *("TIMESTAMP", "UUID", "JSON", "BLOB"),
    ]
    expected = EVERY_TYPE | {"UUID": ID, "TIMESTAMP": 1_719_828_000_250_000}
    rows = read.query("t", 'SELECT * REPLACE (epoch_us("TIMESTAMP") AS "TIMESTAMP") FROM t').fetchall()
    assert rows == [tuple(expected.values()), (None,) * 12]


def test_excel_has_every_type_with_instants_in_the_projects_zone():
    file = written("a.xlsx", {kind: [None, value] for kind, value in EVERY_TYPE.items()}, sheet="Izvidi & <x>")
    shown = {"DECIMAL(10,2)": 1.5, "TIMESTAMP": datetime(2024, 7, 1, 12, 0, 0, 250_000), "UUID": str(ID)}
    expected = EVERY_TYPE | shown | {"BINARY": "AP8="}
    assert (sheet_rows(file, "Izvidi & <x>"), file.warnings) == ([list(expected), [""] * 12, [*expected.values()]], [])


@pytest.mark.parametrize(
    ("kind", "fits", "does_not", "text"),
    [
        ("INTEGER", -(10**15) + 1, 10**15 + 1, "1000000000000001"),
        ("DECIMAL(38,18)", Decimal("100.25"), Decimal("0.1234567890123456"), "0.123456789012345600"),
        ("DECIMAL(20,0)", Decimal(100), Decimal(10**19), "10000000000000000000"),
        ("DOUBLE", 0.0, 5e-324, "5e-324"),
        ("DOUBLE", 1e300, -math.inf, "-inf"),
        ("DATE", date(1900, 3, 1), date(1900, 2, 28), "1900-02-28"),
        ("TIME", time(23, 59, 59, 999_000), time(0, 0, 0, 1), "00:00:00.000001"),
        ("LOCAL_TIMESTAMP", datetime(9999, 12, 31, 1), datetime(1, 1, 1), "0001-01-01 00:00:00"),
        ("TIMESTAMP", None, datetime(2024, 10, 27, 0, 30, tzinfo=UTC), "2024-10-27 00:30:00+00:00"),
        ("TIMESTAMP", None, datetime(2040, 7, 1, tzinfo=UTC), "2040-07-01 00:00:00+00:00"),
    ],
)
def test_what_excel_would_change_is_written_as_text_with_a_warning(kind, fits, does_not, text):
    file = written("a.xlsx", {kind: [fits, does_not]})
    assert sheet_rows(file)[1:] == [["" if fits is None else fits], [text]]
    assert ["1 value was written as text" in warning for warning in file.warnings] == [True]


def test_text_in_excel_is_unchanged_and_no_formula():
    file = written("a.xlsx", {"STRING": ["007", *FORMULAS]}, ["=h"])
    assert sheet_rows(file) == [["=h"], ["007"], *([text] for text in FORMULAS)]
    sheet = ElementTree.fromstring(ZipFile(io.BytesIO(file.content)).read("xl/worksheets/sheet1.xml"))
    assert ({cell.get("t") for cell in sheet.iterfind(".//{*}c")}, sheet.find(".//{*}f")) == ({"inlineStr"}, None)


def test_text_that_a_cell_cannot_hold_is_refused():
    file = written("a.xlsx", {"STRING": ["ž" * 32_767, "x" * 32_768, "😀" * 16_384, "last"]}, ["t"])
    assert (sheet_rows(file)[1:], file.refusals) == ([["ž" * 32_767], ["last"]], [(1, "t"), (2, "t")])


@pytest.mark.parametrize(("limit", "size", "words"), [("MAX_ROWS", 3, "rows"), ("MAX_SHEET_BYTES", 3000, "2 GB")])
def test_more_than_a_sheet_holds_fails(monkeypatch, limit, size, words):
    monkeypatch.setattr(excel, limit, size)
    assert len(sheet_rows(written("a.xlsx", {"INTEGER": range(3)}))) == 4
    with pytest.raises(StepError, match=f"{words}.*CSV or Parquet"):
        written("a.xlsx", {"INTEGER": range(4 if words == "rows" else 100)})


@settings(max_examples=40)
@given(st.lists(st.text() | st.text('_x0D5F\0\r\n\t "\\&<\x85\u2028'), min_size=1, max_size=5))
def test_any_text_comes_back(texts):
    texts = [f"a{text}" for text in (*texts, "_x000D_x0041_", "_x0041\r")]
    values, rows = {"STRING": texts}, [[text] for text in texts]
    assert csv_rows(written("a.csv", values))[1:] == rows
    assert json_rows(written("a.jsonl", values, [texts[0]])) == [{texts[0]: text} for text in texts]
    assert sheet_rows(written("a.xlsx", values))[1:] == rows


@pytest.mark.parametrize("name", NAMES)
def test_rows_leave_as_they_come_and_never_through_a_temporary_file(name, monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "not there"))
    monkeypatch.setattr(parquet, "_GROUP_BYTES", 10_000)
    plan, table = prepared(name, {"DOUBLE": [math.sqrt(n) for n in range(10_000)]})
    *early, last = streamed(plan, [table] * 4)
    assert min(map(len, early)) > len(last)


@pytest.mark.parametrize("name", NAMES)
def test_an_abandoned_file_is_not_given_an_end(name):
    (plan, table), pipe = prepared(name, WITH_NULLS), Pipe()
    with closing(open_writer(pipe, plan)) as opened:
        opened.write(table)
        before = pipe.content
    del opened
    gc.collect(0)
    assert pipe.content == before


def test_a_file_with_no_rows_still_has_its_columns(tmp_path):
    values = {"STRING": []}
    assert csv_rows(written("a.csv", values)) == sheet_rows(written("a.xlsx", values)) == [["STRING"]]
    (tmp_path / "a.parquet").write_bytes(written("a.parquet", values).content)
    assert duckdb.read_parquet(str(tmp_path / "a.parquet")).columns == ["STRING"]


def test_the_format_follows_from_the_name_unless_they_disagree():
    assert (WritingOptions().format_for("a.XLSX"), WritingOptions(format="csv").format_for("a.dat")) == ("excel", "csv")
    with pytest.raises(ValueError, match="does not suit"):
        WritingOptions(format="csv").format_for("a.xlsx")
    with pytest.raises(ValueError, match="choose a format"):
        WritingOptions().format_for("a.xls")


@pytest.mark.parametrize("options", [{"sheet": "a/b"}, {"sheet": "x" * 32}, {"sheet": ""}, {"null_text": "=1"}])
def test_options_that_would_spoil_the_file_are_refused(options):
    with pytest.raises(InvalidDefinition):
        WritingOptions.parse(options)

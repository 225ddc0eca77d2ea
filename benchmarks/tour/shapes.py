"""Tables that nothing was tuned to. PostgreSQL makes them, and writes them as files."""

from dataclasses import dataclass, field
from pathlib import Path

import psycopg
import pyarrow.csv
import pyarrow.parquet
from xlsxwriter import Workbook

# Each column has its type and its value in the row number i.
Columns = dict[str, tuple[str, str]]

_AT = "timestamptz '2024-01-01 00:00Z' + i * interval '37 s'"
_DAY = "date '1930-01-01' + i % 30000"
PLAIN: Columns = {
    "id": ("INTEGER", "i::int8"),
    "patient": ("STRING", "md5((i / 20)::text)"),
    "taken_at": ("TIMESTAMP", _AT),
    "born_on": ("DATE", _DAY),
    "test": ("STRING", "(ARRAY['sodium', 'potassium', 'urea', 'glucose'])[1 + i % 4]"),
    "result": ("DOUBLE", "nullif(i % 997, 0)::float8 / 8"),
    "dose": ("DECIMAL(9,2)", "(i % 100000 / 100.0)::numeric(9,2)"),
    "ward": ("INTEGER", "(i % 50)::int8"),
    "is_urgent": ("BOOLEAN", "i % 7 = 0"),
    "note": ("STRING", "CASE WHEN i % 3 > 0 THEN 'Seen by \"night\" staff, bed ' || i % 400 END"),
}
_DEEP = "jsonb_build_object('v', i, 'tags', jsonb_build_array('a', md5(i::text)))"
for level in "edcba":
    _DEEP = f"jsonb_build_object('{level}', {_DEEP}, 'kind', 'level {level}')"


@dataclass(frozen=True)
class Shape:
    """It has one in so many of the rows. `written` has the values that its source holds instead of the right ones."""

    name: str
    columns: Columns
    one_in: int = 1
    written: dict[str, str] = field(default_factory=dict)
    is_loaded: str = "true"

    def select(self, rows: int, as_written: bool) -> str:
        values = {name: value for name, (_, value) in self.columns.items()} | (self.written if as_written else {})
        listed = ", ".join(f"{value} AS {name}" for name, value in values.items())
        count = max(rows // self.one_in, 100)
        return f"SELECT {listed} FROM generate_series(1, {count}) i WHERE {'true' if as_written else self.is_loaded}"


_ODD_TIME = f"to_char(({_AT}) AT TIME ZONE 'UTC', 'FMDD. FMMM. YYYY FMHH12:MI:SS AM')"
_WIDE = {f"{name}_{n}": column for n in range(1, 20) for name, column in PLAIN.items()}
SHAPES = {
    shape.name: shape
    for shape in [
        Shape("plain", PLAIN),
        Shape("wide", PLAIN | _WIDE, one_in=20),
        Shape("long", PLAIN | {"note": ("STRING", "repeat(md5(i::text) || ' ', 120) || '.'")}, one_in=20),
        Shape("deep", PLAIN | {"note": ("JSON", _DEEP)}),
        Shape("odd", PLAIN, written={"born_on": f"to_char({_DAY}, 'DD-Mon-YYYY')", "taken_at": _ODD_TIME}),
        Shape(
            "rejects",
            PLAIN,
            written={"ward": "CASE WHEN i % 10 = 0 THEN 'none ' || i ELSE (i % 50)::text END"},
            is_loaded="i % 10 > 0",
        ),
    ]
}
_AROUND_ROWS = {".json": (b"[", b",", b"]"), ".xml": (b"<readings>", b"", b"</readings>")}


def write_file(connection: psycopg.Connection, table: str, path: Path) -> None:
    as_json = f"(SELECT to_json(t) FROM {table} t) TO STDOUT (FORMAT csv, QUOTE e'\\x01', DELIMITER e'\\x02')"
    as_csv = f"(SELECT {_spelt(connection, table)} FROM {table}) TO STDOUT (FORMAT csv, HEADER)"
    as_xml = f"(SELECT xmlelement(name reading, xmlforest({_spelt(connection, table)})) FROM {table}) TO STDOUT"
    sql = {".jsonl": as_json, ".rest": as_json, ".json": as_json, ".xml": as_xml}.get(path.suffix, as_csv)
    opening, between, closing = _AROUND_ROWS.get(path.suffix, (b"", b"", b""))
    with path.open("wb") as file, connection.cursor().copy(f"COPY {sql}") as copy:
        file.writelines((between if number else opening) + row for number, row in enumerate(copy))
        file.write(closing)
    if path.suffix == ".parquet":
        options = pyarrow.csv.ConvertOptions(strings_can_be_null=True)
        pyarrow.parquet.write_table(pyarrow.csv.read_csv(path, convert_options=options), path, row_group_size=100_000)
    elif path.suffix == ".xlsx":
        rows = connection.execute(f"SELECT * FROM {table}")
        with Workbook(
            path, {"constant_memory": True, "remove_timezone": True, "default_date_format": "yyyy-mm-dd hh:mm:ss"}
        ) as book:
            sheet = book.add_worksheet()
            sheet.write_row(0, 0, [column.name for column in rows.description or ()])
            for number, row in enumerate(rows, 1):
                sheet.write_row(number, 0, row)


def _spelt(connection: psycopg.Connection, table: str) -> str:
    columns = connection.execute(f"SELECT * FROM {table} LIMIT 0").description or ()
    return ", ".join(each.name + f"::text AS {each.name}" * (each.type_display == "bool") for each in columns)

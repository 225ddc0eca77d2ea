import io
from datetime import UTC, date, datetime, time
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from connections.connectors.base.errors import StepError
from connections.connectors.base.source import Pick
from connections.connectors.files.formats import parquet
from tests.connections.files.formats.reading import read, reader_of, suggested

NOON = datetime(2024, 4, 3, 12, tzinfo=UTC)
COLUMNS = {
    "text": (pa.array(["007"], pa.large_string()), "STRING", "007"),
    "choice": (pa.array(["x"]).dictionary_encode(), "STRING", "x"),
    "small": (pa.array([-5], pa.int8()), "INTEGER", -5),
    "huge": (pa.array([2**64 - 1], pa.uint64()), "DECIMAL(20,0)", Decimal(2**64 - 1)),
    "single": (pa.array([0.1], pa.float32()), "DOUBLE", 0.1),
    "exact": (pa.array([Decimal("1.234")], pa.decimal128(9, 3)), "DECIMAL(9,3)", Decimal("1.234")),
    "flag": (pa.array([True]), "BOOLEAN", True),
    "day": (pa.array([date(2024, 4, 3)]), "DATE", date(2024, 4, 3)),
    "clock": (pa.array([time(8, 30)], pa.time32("ms")), "TIME", time(8, 30)),
    "instant": (pa.array([NOON], pa.timestamp("ns", "Asia/Tokyo")), "TIMESTAMP", NOON),
    "wall": (pa.array([datetime(2024, 4, 3)], pa.timestamp("ms")), "LOCAL_TIMESTAMP", datetime(2024, 4, 3)),
    "uuid": (pa.array([UUID(int=5).bytes], pa.uuid()), "UUID", UUID(int=5).bytes),
    "bytes": (pa.array([b"\xff"]), "BINARY", b"\xff"),
    "nested": (pa.array([{"v": [Decimal("1.50")], "on": date(2024, 4, 3)}]), "JSON", '{"v":[1.50],"on":"2024-04-03"}'),
    "nothing": (pa.nulls(1), "STRING", None),
}


def parquet_of(columns, **options):
    content = io.BytesIO()
    pq.write_table(pa.table(columns), content, **options)
    return {"l.parquet": content.getvalue()}


def test_columns_keep_their_types():
    files = parquet_of({name: values for name, (values, _, _) in COLUMNS.items()})
    assert suggested(files) == {name: kind for name, (_, kind, _) in COLUMNS.items()}
    assert read(files).rows == [tuple(value for _, _, value in COLUMNS.values())]
    picked = {"nested.v[0]": "DOUBLE", "Exact": "DOUBLE", "small": "STRING"}
    assert read(files, picked, decimal_mark="comma").rows == [(1.5, 1.234, "-5")]


def test_rows_are_counted_through_row_groups():
    outcome = read(parquet_of({"a.b": [1.0, 2.0, float("nan")]}, row_group_size=2), {"a.b": "DOUBLE"})
    assert (outcome.rows, outcome.rejects) == ([(1,), (2,)], [("l.parquet, row 3", "a.b", "is not a number")])


def test_what_is_damaged_or_too_large_is_refused(monkeypatch):
    content = parquet_of({"a": ["Novak"]}, compression=None, write_page_checksum=True)["l.parquet"]
    for broken in (content[:-20], content.replace(b"Novak", b"Nowak", 1)):
        with pytest.raises(StepError, match="damaged, cut short or not Parquet"):
            read({"l.parquet": broken})
    monkeypatch.setattr(parquet, "MAX_ROW_GROUP_BYTES", 10)
    with pytest.raises(StepError, match="unpacks to more than"):
        read({"l.parquet": content})


@pytest.mark.parametrize("is_nested", [False, True])
def test_a_long_text_that_repeats_is_unpacked_in_small_parts(is_nested, monkeypatch):
    monkeypatch.setattr(parquet, "_PART_BYTES", 50_000)
    texts = ["x" * 10_000] * 60
    reader = reader_of(parquet_of({"a": [{"b": [text]} for text in texts] if is_nested else texts}))
    sizes = [len(batch) for batch in reader.read([Pick(0)])]
    assert (sum(sizes), max(sizes) <= 5) == (60, True)

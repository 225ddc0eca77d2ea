"""The readings as files, in each format that is read as a stream."""

import csv
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any
from xml.sax.saxutils import escape

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from .dataset import Dataset
from .readings import Reading, readings

Rows = Iterable[dict[str, Any]]

ROW_GROUP_ROWS = 100_000


def _cells(reading: Reading) -> dict[str, Any]:
    return reading._asdict() | {"ehr_id": str(reading.ehr_id), "start_time": reading.start_time.isoformat()}


def _text(value: Any) -> str:
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def _write_csv(path: Path, rows: Rows) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(Reading._fields)
        writer.writerows(map(_text, row.values()) for row in rows)


def _write_jsonl(path: Path, rows: Rows) -> None:
    with path.open("wb") as file:
        file.writelines(msgspec.json.encode(row) + b"\n" for row in rows)


def _write_json(path: Path, rows: Rows) -> None:
    with path.open("wb") as file:
        file.write(b"[")
        file.writelines(b"," * bool(number) + msgspec.json.encode(row) for number, row in enumerate(rows))
        file.write(b"]")


def _write_xml(path: Path, rows: Rows) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.write("<readings>\n")
        for row in rows:
            cells = "".join(f"<{name}>{escape(_text(value))}</{name}>" for name, value in row.items())
            file.write(f"<reading>{cells}</reading>\n")
        file.write("</readings>\n")


def _write_parquet(path: Path, rows: Rows) -> None:
    rest = iter(rows)
    groups = map(pa.Table.from_pylist, iter(lambda: list(islice(rest, ROW_GROUP_ROWS)), []))
    first = next(groups)
    with pq.ParquetWriter(path, first.schema) as writer:
        writer.write_table(first)
        for group in groups:
            writer.write_table(group.cast(first.schema))


WRITERS: dict[str, Callable[[Path, Rows], None]] = {
    "csv": _write_csv,
    "jsonl": _write_jsonl,
    "json": _write_json,
    "xml": _write_xml,
    "parquet": _write_parquet,
}


@contextmanager
def file_of(ending: str, dataset: Dataset) -> Iterator[str]:
    """Its path. It is written once, and kept with the dataset."""
    path = dataset.folder / f"readings.{ending}"
    if not path.exists():
        print(f"Writing {path.name}", file=sys.stderr)
        WRITERS[ending](partial := path.with_suffix(".partial"), map(_cells, readings(dataset.rows)))
        partial.rename(path)
    yield str(path)

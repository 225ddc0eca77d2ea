"""Files that a job reads."""

import io
import os
import zipfile
from collections.abc import Callable
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import xlsxwriter

from benchmarks.limits.trial import MB, Limit, Outcome, Trial, chunks

_SHEET = "xl/worksheets/sheet1.xml"
_RECORD_SIZES = (17 * MB, 600 * MB)


def _read(make: Callable[[Trial, int], object], **options: str) -> Callable[[Trial, int], Outcome]:
    def exceed(trial: Trial, size: int) -> Outcome:
        make(trial, size)
        source = {"type": "folder", "path": str(trial.files)}
        trial.define(source, {"file": {"pattern": "*", "quiet_seconds": 0, **options}})
        return trial.run()

    return exceed


def _padded(path: Path, size: int) -> Path:
    os.truncate(path, size)
    return path


def _csv(trial: Trial, size: int) -> Path:
    return _padded(trial.write("a.csv", b"a,b\n", (b"1,2\n", MB)), size)


def _upload(trial: Trial, size: int) -> Outcome:
    trial.define({"type": "upload"}, {"file": {"id": "a"}})
    return trial.run("--upload", f"a={_csv(trial, size)}")


def _workbook(trial: Trial, *rows: bytes | tuple[bytes, int]) -> Path:
    """The rows come after one that has the header."""
    with xlsxwriter.Workbook(empty := io.BytesIO()) as workbook:
        workbook.add_worksheet()
    path = trial.files / "a.xlsx"
    with zipfile.ZipFile(empty) as old, zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as new:
        for name in set(old.namelist()) - {_SHEET}:
            new.writestr(name, old.read(name))
        before, after = old.read(_SHEET).split(b"<sheetData/>")
        header = b'<sheetData><row r="1"><c r="A1" t="inlineStr"><is><t>a</t></is></c></row>'
        with new.open(_SHEET, "w", force_zip64=True) as sheet:
            sheet.writelines(chunks(before, header, *rows, b"</sheetData>", after))
    return path


def _far_cell(trial: Trial, row: int) -> Path:
    """In column 2,000."""
    return _workbook(trial, b'<row r="%d"><c r="BXX%d"><v>1</v></c></row>' % (row, row))


def _parquet(trial: Trial, columns: dict[str, pa.Array]) -> None:
    pq.write_table(pa.table(columns), trial.files / "a.parquet", use_dictionary=False, compression="zstd")


def _row_group(trial: Trial, size: int) -> None:
    _parquet(trial, {"a": pa.chunked_array([pa.array(["x" * 2**16] * 16)] * (size // MB))})


def _keys(pattern: bytes, count: int) -> bytes:
    return b"".join(pattern % n for n in range(1, count))


def _entities(trial: Trial, levels: int) -> Path:
    nested = b"".join(b'<!ENTITY e%d "%s">' % (n + 1, b"&e%d;" % n * 10) for n in range(levels))
    return trial.write("a.xml", b'<!DOCTYPE r [<!ENTITY e0 "x">', nested, b"]><r><i><a>&e%d;</a></i></r>" % levels)


def _many(trial: Trial, count: int) -> None:
    for n in range(count):
        (trial.files / f"{n}.csv").write_bytes(b"a\n1\n")


_WIDE, _DEEP = (2001, 1_000_000), (101, 1_000_000)
_TEXTS: list[tuple[str, str, tuple[int, int], str, Callable[[int], tuple]]] = [
    ("CSV line", "csv", _RECORD_SIZES, "16 MB", lambda n: (b"a,b\n1,2\n1,", (b"x", n), b"\n")),
    ("CSV header", "csv", _RECORD_SIZES, "16 MB", lambda n: ((b"x", n),)),
    (
        "CSV cell of many lines",
        "csv",
        _RECORD_SIZES,
        "quote that is not closed",
        lambda n: (b'a,b\n1,2\n1,"', (b"xyz\n", n // 4), b'"'),
    ),
    ("JSON record", "json", _RECORD_SIZES, "16 MB", lambda n: (b'[{"a":[', (b"{},", n // 3), b"1]}]")),
    ("JSON line", "jsonl", _RECORD_SIZES, "16 MB", lambda n: (b'{"a":1}\n{"a":"', (b"x", n), b'"}\n')),
    ("XML text", "xml", _RECORD_SIZES, "16 MB", lambda n: (b"<r><i><a>", (b"x", n), b"</a></i></r>")),
    ("XML attribute", "xml", _RECORD_SIZES, "16 MB", lambda n: (b'<r><i a="', (b"x", n), b'"/></r>')),
    ("XML record", "xml", _RECORD_SIZES, "16 MB", lambda n: (b"<r><i>", (b"<a>1</a>", n // 8), b"</i></r>")),
    ("CSV columns", "csv", _WIDE, "2,000", lambda n: (b"a", _keys(b",c%d", n), b"\n1", (b",1", n - 1), b"\n")),
    ("JSON keys", "json", _WIDE, "2,000", lambda n: (b'[{"a":1', _keys(b',"c%d":1', n), b"}]")),
    ("JSON Lines keys", "jsonl", _WIDE, "2,000", lambda n: (b'{"a":1}\n', _keys(b'{"a":1,"c%d":1}\n', n))),
    ("XML keys", "xml", _WIDE, "2,000", lambda n: (b"<r><i><a>1</a>", _keys(b"<c%d/>", n), b"</i></r>")),
    ("JSON levels", "json", _DEEP, "100 levels", lambda n: (b'[{"a":', (b"[", n), (b"]", n), b"}]")),
    ("JSON Lines levels", "jsonl", _DEEP, "100 levels", lambda n: (b'{"a":', (b"[", n), (b"]", n), b"}\n")),
    ("XML levels", "xml", _DEEP, "100 levels", lambda n: (b"<r><i>", (b"<a>", n), (b"</a>", n), b"</i></r>")),
]


def _text(ending: str, parts: Callable[[int], tuple]) -> Callable[[Trial, int], Outcome]:
    options = {"record_path": "r/i"} if ending == "xml" else {}
    return _read(lambda trial, size: trial.write(f"a.{ending}", *parts(size)), **options)


LIMITS = [
    Limit("File", (20 * 2**30 + 1, 2**40), "20 GB", _read(_csv)),
    Limit("Files in a step", (10_001, 100_000), "10,000", _read(_many)),
    Limit("Upload of a command", (2**30 + 1, 2**40), "1 GB", _upload),
    *(Limit(name, sizes, words, _text(ending, parts)) for name, ending, sizes, words, parts in _TEXTS),
    Limit("XML entities", (1, 12), "XML entities", _read(_entities, record_path="r/i")),
    Limit("Workbook", (100 * MB + 1, 10 * 2**30), "100 MB", _read(lambda trial, n: _padded(_workbook(trial), n))),
    Limit("Workbook, unpacked", (513 * MB, 4096 * MB), "512 MB", _read(lambda trial, n: _workbook(trial, (b" ", n)))),
    Limit("Sheet's cells", (10_001, 2**20), "20,000,000", _read(_far_cell)),
    Limit(
        "Sheet's columns",
        (2001, 16_384),
        "2,000",
        _read(lambda trial, n: _workbook(trial, b"<row>", (b"<c><v>1</v></c>", n), b"</row>")),
    ),
    Limit("Parquet row group", (1025 * MB, 4096 * MB), "1 GB", _read(_row_group)),
    Limit(
        "Parquet columns",
        (2001, 100_000),
        "2,000",
        _read(lambda trial, count: _parquet(trial, {f"c{n}": pa.array([1]) for n in range(count)})),
    ),
]

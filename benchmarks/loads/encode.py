"""A reading as an AQL result row, and as a row of PostgreSQL's binary COPY format."""

import struct
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec

from .readings import POSITION_CODES, Reading
from .schema import COLUMNS

COPY_HEADER = b"PGCOPY\n\xff\r\n\0" + bytes(8)
COPY_TRAILER = struct.pack(">h", -1)
COPY_NULL = struct.pack(">i", -1)
POSTGRESQL_EPOCH = datetime(2000, 1, 1, tzinfo=UTC)
MICROSECOND = timedelta(microseconds=1)

BINARY: dict[str, Callable[[Any], bytes]] = {
    "UUID": lambda value: value.bytes,
    "STRING": str.encode,
    "TIMESTAMP": lambda value: struct.pack(">q", (value - POSTGRESQL_EPOCH) // MICROSECOND),
    "DOUBLE": struct.Struct(">d").pack,
    "INTEGER": struct.Struct(">q").pack,
    "BOOLEAN": struct.Struct("?").pack,
}


def aql_row(reading: Reading) -> bytes:
    cells = reading._asdict()
    precision = "microseconds" if reading.start_time.microsecond % 1000 else "milliseconds"
    cells["start_time"] = reading.start_time.isoformat(timespec=precision).replace("+00:00", "Z")
    if reading.systolic is not None:
        cells["systolic"] = {"_type": "DV_QUANTITY", "magnitude": reading.systolic, "units": "mm[Hg]"}
    if reading.body_position is not None:
        cells["body_position"] = {
            "_type": "DV_CODED_TEXT",
            "value": reading.body_position,
            "defining_code": {
                "_type": "CODE_PHRASE",
                "terminology_id": {"_type": "TERMINOLOGY_ID", "value": "local"},
                "code_string": POSITION_CODES[reading.body_position],
            },
        }
    return msgspec.json.encode(list(cells.values()))


def copy_row(reading: Reading) -> bytes:
    parts = [len(COLUMNS).to_bytes(2)]
    for column, value in zip(COLUMNS, reading, strict=True):
        if value is None:
            parts.append(COPY_NULL)
        else:
            data = BINARY[column.type](value)
            parts += (len(data).to_bytes(4), data)
    return b"".join(parts)

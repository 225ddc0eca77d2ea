"""Check a loaded table against the generated readings.

Python and PostgreSQL each spell a row as the same exact text, and add up the rows' hashes. The sum ignores
the order of rows, but not a changed cell or one that moved to another row.
"""

import hashlib
import struct
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any

import psycopg

from benchmarks import BenchmarkFailed

from .readings import Reading
from .schema import COLUMNS, POSTGRESQL_TYPES, TABLE

UNIX_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
SPELLINGS: dict[str, tuple[Callable[[Any], str], str]] = {
    "UUID": (str, "{}::text"),
    "STRING": (str, "{}"),
    "TIMESTAMP": (
        lambda value: str((value - UNIX_EPOCH) // timedelta(microseconds=1)),
        "(extract(epoch FROM {}) * 1000000)::bigint::text",
    ),
    "DOUBLE": (lambda value: struct.pack(">d", value).hex(), "encode(float8send({}), 'hex')"),
    "INTEGER": (str, "{}::text"),
    "BOOLEAN": (lambda value: str(value).lower(), "{}::text"),
}


def row_hash(reading: Reading) -> int:
    text = "|".join(
        "<null>" if value is None else SPELLINGS[column.type][0](value)
        for column, value in zip(COLUMNS, reading, strict=True)
    )
    return int.from_bytes(hashlib.md5(text.encode(), usedforsecurity=False).digest()[:8], signed=True)


def verify_postgresql(connection: psycopg.Connection, *, rows: int, checksum: int, uuid_type: str) -> None:
    types = POSTGRESQL_TYPES | {"UUID": uuid_type}
    expected_types = {column.name: types[column.type] for column in COLUMNS}
    found_types = dict(
        connection.execute(
            "SELECT column_name, replace(udt_name, 'varchar', 'text') FROM information_schema.columns "
            "WHERE table_schema = 'public' AND table_name = %s",
            [TABLE],
        )
    )
    if not expected_types.items() <= found_types.items():
        raise BenchmarkFailed(f"{TABLE} has the columns {found_types}, not {expected_types}.")

    cells = ", ".join(f"coalesce({SPELLINGS[column.type][1].format(column.name)}, '<null>')" for column in COLUMNS)
    [(found_rows, found_checksum)] = connection.execute(
        f"SELECT count(*), sum(('x' || left(md5(concat_ws('|', {cells})), 16))::bit(64)::bigint) FROM {TABLE}"
    )
    _compare(found_rows, found_checksum, rows, checksum)


def verify_mariadb(connection: Any, *, rows: int, checksum: int) -> None:
    """In Python, as MariaDB cannot spell a double's bytes. Only values of the right types give the right hash."""
    cursor = connection.cursor()
    cursor.execute(f"SELECT {', '.join(column.name for column in COLUMNS)} FROM {TABLE}")
    found_rows = found_checksum = 0
    for reading in map(Reading._make, cursor):
        typed = reading._replace(start_time=reading.start_time.replace(tzinfo=UTC), irregular=bool(reading.irregular))
        found_rows, found_checksum = found_rows + 1, found_checksum + row_hash(typed)
    _compare(found_rows, found_checksum, rows, checksum)


def _compare(found_rows: int, found_checksum: int, rows: int, checksum: int) -> None:
    if found_rows != rows:
        raise BenchmarkFailed(f"{TABLE} has {found_rows:,} rows, not {rows:,}.")
    if found_checksum != checksum:
        raise BenchmarkFailed(f"{TABLE} has the right number of rows, but not the source's values.")

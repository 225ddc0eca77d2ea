"""Every type, from the server's JSON to the table and back."""

import base64
import json
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from uuid import UUID

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.harness import counts, exactly

TEXT = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=20)
JSON = st.recursive(
    st.booleans() | st.integers() | TEXT,
    lambda inner: st.lists(inner | st.none()) | st.dictionaries(TEXT, inner),
    max_leaves=5,
)
OFFSETS = st.integers(-14 * 60, 14 * 60).map(lambda minutes: timezone(timedelta(minutes=minutes)))
INSTANTS = st.datetimes(datetime(2, 1, 1), datetime(9998, 1, 1), timezones=OFFSETS)


def decimals(precision, scale):
    return st.integers(1 - 10**precision, 10**precision - 1).map(lambda digits: Decimal(f"{digits}e-{scale}"))


def same(value):
    return value


def as_number(value):
    return exactly(f"{value:f}")


def iso(value):
    return value.isoformat()


# For each type: its values, how a server writes one, and how to read SQLite's form of it.
TYPES = {
    "STRING": (TEXT, same, same),
    "STRING(20)": (TEXT, same, same),
    "INTEGER": (st.integers(-(2**63), 2**63 - 1), same, same),
    "DECIMAL(38,10)": (decimals(38, 10), as_number, Decimal),
    "DECIMAL(7,0)": (decimals(7, 0), as_number, Decimal),
    "DECIMAL(9,9)": (decimals(9, 9), as_number, Decimal),
    "DOUBLE": (st.floats(allow_nan=False, allow_infinity=False), same, same),
    "BOOLEAN": (st.booleans(), same, bool),
    "DATE": (st.dates(), iso, date.fromisoformat),
    "TIME": (st.times(), iso, time.fromisoformat),
    "TIMESTAMP": (INSTANTS, iso, lambda text: datetime.fromisoformat(text).astimezone(UTC)),
    "LOCAL_TIMESTAMP": (st.datetimes(), iso, datetime.fromisoformat),
    "UUID": (st.uuids(), str, UUID),
    "JSON": (JSON, same, json.loads),
    "BINARY": (st.binary(), lambda value: base64.b64encode(value).decode(), same),
}
NAMES = [f"c{number}" for number in range(len(TYPES))]
ROWS = st.lists(st.tuples(*(st.none() | values | values for values, _, _ in TYPES.values())), min_size=1, max_size=8)


def each(functions, row):
    return tuple(None if value is None else function(value) for function, value in zip(functions, row, strict=True))


def test_every_type_arrives_as_it_was(portal, warehouse):
    portal.define(warehouse, portal.job({"n": "INTEGER", **dict(zip(NAMES, TYPES, strict=True))}, []))
    _, writers, readers = zip(*TYPES.values(), strict=True)

    @settings(max_examples=80)
    @given(ROWS)
    def round_trip(rows):
        portal.serve(["n", *NAMES], [(number, *each(writers, row)) for number, row in enumerate(rows)])
        assert counts(portal.step()) == ("succeeded", len(rows), len(rows), 0)
        found = warehouse.sql(f"SELECT {', '.join(NAMES)} FROM readings ORDER BY n")
        assert [each(readers, row) if warehouse.connection["type"] == "sqlite" else row for row in found] == rows

    round_trip()

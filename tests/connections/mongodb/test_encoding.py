from datetime import UTC, date, datetime, time
from decimal import Decimal
from uuid import UUID

import bson
import pytest
from bson import Decimal128, Int64

from connections.connectors.mongodb.decoding import CODEC
from connections.connectors.mongodb.encoding import rows_of
from tests.connections.mongodb.driving import column, table_of


def encoded(written, value):
    columns = [column("v", written)]
    return rows_of(table_of(columns, [[None], [value]]), columns, {})


@pytest.mark.parametrize(
    ("written", "value", "stored"),
    [
        ("STRING", "", ""),
        ("INTEGER", 1, Int64(1)),
        ("DECIMAL(10,2)", Decimal("1.50"), Decimal128("1.50")),
        ("DECIMAL(38,18)", Decimal(10**19 + 1), Decimal128("10000000000000000001.00000000000000")),
        ("DATE", date(1, 1, 1), datetime(1, 1, 1, tzinfo=UTC)),
        ("TIME", time(1, 2, 3, 4), "01:02:03.000004"),
        ("TIMESTAMP", datetime(1960, 1, 1, 0, 0, 0, 1000, UTC), datetime(1960, 1, 1, 0, 0, 0, 1000, UTC)),
        ("UUID", UUID(int=7).bytes, UUID(int=7)),
        ("JSON", '{"a": [0.1, 0.10000000000000000001]}', {"a": [0.1, Decimal128("0.10000000000000000001")]}),
        ("JSON", '{"$date": 18446744073709551616}', {"$date": Decimal128(str(2**64))}),
    ],
)
def test_a_value_is_stored_as_it_is_and_null_is_left_out(written, value, stored):
    empty, full = (bson.decode(row.encoded.raw, CODEC) for row in encoded(written, value).fit)
    assert (empty, full, type(full["v"])) == ({}, {"v": stored}, type(stored))


@pytest.mark.parametrize(
    ("written", "value", "words"),
    [
        ("DECIMAL(38,0)", Decimal("1" * 35), "34 digits"),
        ("TIMESTAMP", datetime(2024, 1, 1, 0, 0, 0, 1, UTC), "3 digits after the seconds"),
        ("JSON", '{"a": 1, "a": 2}', "repeated"),
        ("JSON", '{"\\u0000": 1}', "NUL"),
        ("JSON", '"\\ud800"', "surrogate"),
        ("JSON", "1e-99999999", "too small"),
        ("JSON", "[" * 99 + "]" * 99, "levels deep"),
        pytest.param("STRING", "x" * 2**24, "16 MB", id="large"),
    ],
)
def test_what_bson_would_change_is_refused(written, value, words):
    rows = encoded(written, value)
    [refusal] = rows.refusals
    assert (refusal.position, words in refusal.cause, len(rows.fit)) == (1, True, 1)

"""What only a real Oracle can show. Set TEST_ORACLE_URL to run it."""

import os
from datetime import datetime
from decimal import Decimal

import pytest

from tests.executions.procedures import call, given, statuses
from tests.harness import counts
from tests.warehouses.oracle import OracleWarehouse

pytestmark = pytest.mark.skipif(not os.environ.get("TEST_ORACLE_URL"), reason="TEST_ORACLE_URL is not set.")
LIST = "PROCEDURE list(ward VARCHAR2, found OUT SYS_REFCURSOR)"
NEXT = "FUNCTION next_batch(batch NUMBER, is_late BOOLEAN DEFAULT FALSE) RETURN NUMBER"


@pytest.fixture
def oracle():
    warehouse = OracleWarehouse.at(os.environ["TEST_ORACLE_URL"])
    warehouse.connection["allow_procedures"] = True
    warehouse.sql("CREATE TABLE calls (n NUMBER)")
    yield warehouse
    warehouse.remove()


@pytest.mark.parametrize(
    ("declared", "written", "fitting", "stored", "unfit"),
    [
        ("NUMBER(4,1)", "DOUBLE", 36.6, Decimal("36.6"), 36.65),
        ("NUMBER", "DOUBLE", 1.5e-9, Decimal("1.5e-9"), 1e-300),
        ("BINARY_FLOAT", "DOUBLE", 36.5, 36.5, 36.600001234),
        ("VARCHAR2(3 BYTE)", "STRING", "abc", "abc", "ééé"),
        ("NVARCHAR2(2)", "STRING", "体重", "体重", "abc"),
        ("RAW(2)", "BINARY", "AP8=", b"\0\xff", "AAAA"),
        ("DATE", "TIMESTAMP", "2024-07-01T10:00:00Z", datetime(2024, 7, 1, 12), "2024-07-01T10:00:00.7Z"),
    ],
)
def test_a_value_arrives_whole_or_is_rejected(portal, oracle, declared, written, fitting, stored, unfit):
    oracle.sql(f"CREATE TABLE readings (n {declared})")
    step = portal.load(oracle, {"n": written}, [[fitting], [unfit], [None]], error_limit=1)
    assert (counts(step), oracle.column()) == (("completed_with_errors", 3, 2, 1), [stored, None])


def test_long_values_are_loaded_and_merged(portal, oracle):
    mapping = {"a": "STRING(99999)", "b": "STRING(99999)", "c": "STRING", "n": "INTEGER"}
    for letter in "éü":
        row = [letter * 50_000, letter * 40_000, letter * 1500, 1]
        portal.load(oracle, mapping, [row], {"key": ["n"]}, action="MERGE")
        assert oracle.rows() == [tuple(row)]


def test_a_time_in_a_named_zone_is_read_as_its_instant(portal, oracle):
    query = "SELECT TIMESTAMP '2024-07-01 08:00:00 America/New_York' AS seen FROM dual"
    portal.define(oracle, {"source": "warehouse", "query": query})
    assert portal.step()["status"] == "succeeded"
    assert oracle.column("SYS_EXTRACT_UTC(seen)") == [datetime(2024, 7, 1, 12)]


def test_a_package_serves_as_a_step_and_as_a_source(portal, oracle):
    oracle.sql(f"CREATE PACKAGE reports AS {LIST}; {NEXT}; END;")
    oracle.sql(
        f"CREATE PACKAGE BODY reports AS {LIST} IS BEGIN INSERT INTO calls VALUES (0); "
        "OPEN found FOR SELECT n FROM calls WHERE n > 0; END; "
        f"{NEXT} IS BEGIN DBMS_OUTPUT.PUT_LINE('hello'); "
        "IF is_late THEN INSERT INTO calls VALUES (batch); END IF; RETURN batch + 1; END; END;"
    )
    steps = [
        call("reports.next_batch", given("batch", 4), given("is_late", True), name="first"),
        call("reports.next_batch", given("batch", {"output": "return_value"}), given("is_late", True)),
        {"job": "job"},
    ]
    portal.define(oracle, {"source": "warehouse", "query": "CALL reports.list('east')"}, steps=steps)
    execution = portal.run()
    assert (statuses(execution), execution["steps"][0]["notices"]) == (("succeeded", ["succeeded"] * 3), 1)
    assert oracle.column(table="calls") == oracle.column() == [4, 5]


@pytest.mark.parametrize("ending", ["COMMIT", "EXECUTE IMMEDIATE 'CREATE TABLE made' || n || ' (n NUMBER)'"])
def test_a_procedure_that_commits_needs_to_run_without_a_transaction(portal, oracle, ending):
    oracle.sql(f"CREATE PROCEDURE work(n NUMBER) IS BEGIN INSERT INTO calls VALUES (n); {ending}; END;")
    portal.define(oracle, steps=[call("work", given("n", 1))])
    assert "transaction: false" in portal.step()["error"]
    portal.define(oracle, steps=[call("work", given("n", 2), transaction=False)])
    assert (portal.step()["status"], oracle.column(table="calls")[-1]) == ("succeeded", 2)

"""What only a real SQL Server can show."""

import os
from contextlib import closing

import pytest

from tests.executions.procedures import call, given
from tests.harness import counts
from tests.warehouses.mssql import MsSqlWarehouse

N = {"n": "INTEGER"}


@pytest.fixture
def real():
    if not (url := os.environ.get("TEST_MSSQL_URL")):
        pytest.skip("TEST_MSSQL_URL names no SQL Server.")
    warehouse = MsSqlWarehouse.at(url)
    warehouse.connection["allow_procedures"] = True
    yield warehouse
    warehouse.remove()


@pytest.mark.parametrize(
    ("declared", "written", "fitting", "unfit", "shown"),
    [
        ("varchar(3) COLLATE Latin1_General_CI_AS", "STRING", "é", "č", "é"),
        ("varchar(3) COLLATE Japanese_CI_AS", "STRING", "体", "体重", "体"),
        (
            "datetime",
            "LOCAL_TIMESTAMP",
            "2024-01-02T10:00:00.997",
            "2024-01-02T10:00:00.999",
            "2024-01-02T10:00:00.997",
        ),
        ("tinyint", "INTEGER", 255, 256, "255"),
    ],
)
def test_a_narrow_column_changes_no_value(portal, real, declared, written, fitting, unfit, shown):
    real.sql(f"CREATE TABLE readings (id int IDENTITY, n {declared})")
    assert counts(portal.load(real, {"n": written}, [[fitting], [unfit]], error_limit=1))[2:] == (1, 1)
    assert real.column("CONVERT(nvarchar(30), n, 126)") == [shown]


def test_ignore_dup_key_drops_no_row_in_silence(portal, real):
    real.sql("CREATE TABLE readings (n bigint PRIMARY KEY WITH (IGNORE_DUP_KEY = ON))")
    assert counts(portal.load(real, N, [[1], [1], [2]], error_limit=1)) == ("completed_with_errors", 3, 2, 1)


@pytest.mark.parametrize(
    ("deed", "kept"),
    [("RAISERROR('No', 16, 1)", [3]), ("ROLLBACK", [1]), ("THROW 50001, 'No', 1", [1]), ("ROLLBACK; BEGIN TRAN", [1])],
)
def test_a_trigger_refuses_its_row_or_the_whole_load(portal, real, deed, kept):
    portal.load(real, N, [[1]])
    body = f"IF EXISTS (SELECT 1 FROM inserted WHERE n = 2) BEGIN; {deed} END"
    real.sql(f"CREATE TRIGGER guard ON readings AFTER INSERT AS {body}")
    portal.load(real, N, [[2], [3]], error_limit=1)
    assert real.column() == kept


def test_a_load_works_without_snapshots(portal, real):
    real.on_server(f"ALTER DATABASE {real.database} SET READ_COMMITTED_SNAPSHOT OFF WITH ROLLBACK IMMEDIATE")
    assert [portal.load(real, N, [[n]])["status"] for n in (1, 2)] == ["succeeded"] * 2
    assert real.column() == [2]


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("", "succeeded"),
        ("BEGIN TRAN; COMMIT", "succeeded"),
        ("RETURN 1", "failed"),
        ("COMMIT", "failed"),
        ("BEGIN TRAN", "failed"),
        ("ROLLBACK; INSERT calls VALUES (0)", "failed"),
    ],
)
def test_a_procedures_work_stays_only_if_it_succeeds(portal, real, ending, status):
    real.sql("CREATE TABLE calls (n int)")
    body = f"INSERT calls VALUES (@n); PRINT 'done'; SET @n += @step; {ending}"
    real.sql(f"CREATE PROCEDURE refresh @n int OUTPUT, @step int = 2 AS {body}")
    portal.define(real, steps=[call("refresh", given("n", 4))])
    assert (portal.step()["status"], real.column(table="calls")) == (status, [4] * (status == "succeeded"))
    assert ending or portal.details() == [{"step": "refresh", "notices": ["done"], "outputs": {"n": 6}}]


@pytest.mark.parametrize(("declared", "stored"), [("datetime", "12:00:00"), ("datetimeoffset", "10:00:00Z")])
def test_a_time_parameter_means_the_same_beside_any_column(portal, real, declared, stored):
    with closing(real.connect()) as connection:
        connection.cursor().execute(f"SELECT 1 AS n, CAST('2024-07-01T{stored}' AS {declared}) AS taken INTO labs")
    sets = [{"name": "default", "values": {"at": "2024-07-01T10:00:00Z"}}]
    query = "SELECT n FROM labs WHERE taken >= :at AND taken <= :at"
    portal.define(real, {"source": "warehouse", "query": query, "parameter_sets": sets})
    assert counts(portal.step()) == ("succeeded", 1, 1, 0)

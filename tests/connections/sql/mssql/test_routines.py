"""What the real driver sends for a call, and what the step makes of a server's answers."""

import json
from datetime import date, datetime

import pytest

from tests.connections.sql.mssql.script import column, rows
from tests.connections.sql.mssql.wire import Count, Message, Rows, printed
from tests.executions.procedures import call, given

CALL, COMMIT = "AS etlportal_begun", "COMMIT TRANSACTION"
BEGUN = Rows({"etlportal_begun": "bigint"}, [(None,)])
N = {"n": "bigint"}


def routine(server, parameters, *answers, kind="P", text=None):
    """`parameters` is written as in CREATE PROCEDURE."""
    text = f"CREATE PROCEDURE refresh {parameters} AS SET @ward = 1" if text is None else text or None
    server.on("OBJECT_DEFINITION", rows((7, "dbo", "refresh", kind, text)))
    listed = [(each.split(" ")[0], each.split(" ")[1], "OUTPUT" in each) for each in parameters.split(", ") if each]
    server.on("sys.parameters", rows(*((*column(*named)[:5], is_output, False, False) for *named, is_output in listed)))
    server.on(CALL, BEGUN, *answers)


def ended(code, *outputs):
    return Rows({"etlportal_ended": "bigint", **{f"o{n}": "bigint" for n in range(len(outputs))}}, [(code, *outputs)])


def step_of(portal, server, *parameters, **step):
    portal.define(server, steps=[call("refresh", *parameters, **step)])
    return portal.step()


@pytest.mark.parametrize("transaction", [True, False])
def test_outputs_counts_and_messages_reach_the_report(portal, mssql, transaction):
    answers = [printed("planted"), Count(3), Rows(N, [(1,)] * 900), Count(2), printed("done"), ended(0, 5)]
    routine(mssql, "@ward varchar(9), @unset int, @left_out int = 1, @batch int OUTPUT", *answers)
    parameters = [given("Ward", "o'east"), given("unset", None), given("@batch", 4)]
    step = step_of(portal, mssql, *parameters, transaction=transaction)
    assert (step["status"], step["rows_affected"], step["return_code"]) == ("succeeded", 5, 0)
    assert portal.details() == [{"step": "refresh", "notices": ["planted", "done"], "outputs": {"batch": 5}}]
    [sent] = mssql.sent(CALL)
    assert "EXEC @code = [dbo].[refresh] @ward = @v0, @unset = @v1, @batch = @v3 OUTPUT;" in sent.sql
    assert sent.values == ("o'east", "o'east", 4)
    steps = ["BEGIN TRANSACTION", CALL, r"INSERT INTO \[dbo\].\[etlportal_receipts\]", COMMIT]
    assert mssql.order(*steps) == (steps if transaction else [CALL])


@pytest.mark.parametrize(
    ("answers", "words"),
    [
        ([ended(3)], "return code"),
        ([Message(50000, "planted"), Message(266, "Transaction count"), ended(0)], "error 50000"),
        ([Message(266, "Transaction count"), ended(0)], "transaction: false"),
        ([Rows(N, [(1,)] * 900, then=Message(8134, "planted")), ended(0)], "error 8134"),
        ([], "ended without returning"),
    ],
)
def test_a_failure_rolls_back_and_keeps_the_messages(portal, mssql, answers, words):
    routine(mssql, "", printed("before"), *answers, printed("after"))
    step = step_of(portal, mssql)
    assert (words in step["error"], "planted" in json.dumps(step), mssql.sent(COMMIT)) == (True, False, [])
    assert [each["notices"] for each in portal.details() if "notices" in each] == [["before", "after"]]


@pytest.mark.parametrize(
    "state", [("NoLock", 100), ("Shared", 99), ("Shared", 101)], ids=["began again", "committed", "left one open"]
)
def test_a_procedure_that_upset_the_transaction_without_an_error_is_not_committed(portal, mssql, state):
    routine(mssql, "", ended(0))
    mssql.on("APPLOCK_MODE", rows(state))
    assert ("transaction: false" in step_of(portal, mssql)["error"], mssql.sent(COMMIT)) == (True, [])


def test_only_a_parameter_with_a_default_may_be_left_out(portal, mssql):
    text = "/* @ward = 1 */ CREATE PROC refresh (@ward AS int, @b#2 AS decimal(5, 2) = 1) AS SET @ward = 2"
    routine(mssql, "@ward int, @b#2 decimal(5,2)", ended(0), text=text)
    assert step_of(portal, mssql)["error"] == '"dbo.refresh" needs a value for @ward.'
    routine(mssql, "@ward int", Message(201, "It expects @ward"), ended(None), text="")
    assert "no value for a parameter" in step_of(portal, mssql)["error"]


def test_arguments_get_the_types_of_their_parameters(portal, mssql):
    cases = {
        "datetime": ("2024-07-01T22:30:00Z", [datetime.fromisoformat("2024-07-02T00:30")]),
        "date": ("2024-07-01T22:30:00Z", [date(2024, 7, 2)]),
        "datetimeoffset(7)": ("2024-07-01", [datetime.fromisoformat("2024-07-01T00:00+02:00")]),
        "time(7)": ("10:00", ["10:00:00"]),
        "decimal(5,2)": (1.5, ["1.50"]),
        "bit": ("true", [True]),
        "varbinary(4)": ("AA==", [b"\0"] * 2),
        "nchar(4)": (7, ["7"] * 2),
        "ntext": ("č", ["č"] * 2),
    }
    routine(mssql, ", ".join(f"@p{n} {each}" for n, each in enumerate(cases)), ended(0))
    step_of(portal, mssql, *(given(f"p{n}", value) for n, (value, _) in enumerate(cases.values())))
    assert mssql.sent(CALL)[0].values == tuple(value for _, sent in cases.values() for value in sent)


@pytest.mark.parametrize(
    ("declared", "value"), [("int", 1.5), ("int", ""), ("int", 2**31), ("decimal(5,2)", "1.234"), ("bit", 2)]
)
def test_an_argument_that_would_be_changed_is_refused(portal, mssql, declared, value):
    routine(mssql, f"@n {declared}", ended(0))
    assert f"@n does not fit its type, {declared}." in step_of(portal, mssql, given("n", value))["error"]
    assert mssql.sent(CALL) == []


def test_text_that_the_server_would_cut_is_refused_before_the_call(portal, mssql):
    routine(mssql, "@ward varchar(2)")
    mssql.on(CALL, Rows({"etlportal_begun": "bigint"}, [(0,)]))
    assert "@ward does not fit" in step_of(portal, mssql, given("ward", "east"))["error"]
    sql = mssql.sent(CALL)[0].sql
    assert sql.index("<> CONVERT(varbinary(max)") < sql.index("IF @unfit IS NOT NULL RETURN") < sql.index("EXEC")


def test_a_functions_result_is_its_output(portal, mssql):
    text = "CREATE FUNCTION refresh(@a int = 1, @b int) RETURNS int BEGIN IF @b = 1 RETURN 1 RETURN 2 END"
    routine(mssql, " int OUTPUT, @a int, @b int", ended(None, 42), kind="FN", text=text)
    assert "needs a value for @b" in step_of(portal, mssql)["error"]
    step_of(portal, mssql, given("b", 2))
    assert portal.details()[0]["outputs"] == {"return_value": 42}
    assert "SET @v0 = [dbo].[refresh](DEFAULT, @v2)" in mssql.sent(CALL)[0].sql
    routine(mssql, "", Rows(N, [(2,)]), ended(None), kind="IF")
    assert step_of(portal, mssql)["status"] == "succeeded"


@pytest.mark.parametrize(
    ("kind", "answers", "words"),
    [
        ("P", [Count(1), printed("x"), Rows(N, [(1,), (2,)]), Rows(N, [(3,)]), ended(0)], None),
        ("IF", [Rows(N, [(1,), (2,)]), ended(None)], None),
        ("P", [Rows(N, [(1,)]), ended(1)], "failing return code"),
        ("P", [Rows(N, [(1,)]), Message(50000, "planted"), ended(0)], "error 50000"),
        ("P", [Count(1), ended(0)], "gave no result set"),
    ],
)
def test_the_first_rows_of_a_routine_that_succeeds_are_a_source(portal, mssql, sqlite, kind, answers, words):
    routine(mssql, "@ward int", *answers, kind=kind)
    portal.source = mssql.connection | {"name": "cdr"}
    portal.define(sqlite, {"query": "EXEC [dbo].refresh @ward = 4", "mapping": [{"column": "n", "type": "INTEGER"}]})
    error = portal.step()["error"]
    assert (words in error and "readings" not in sqlite.tables()) if words else sqlite.column() == [1, 2]
    assert (mssql.sent(CALL)[0].values, mssql.sent(COMMIT)) == ((4,), [])

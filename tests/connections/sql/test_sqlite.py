from projects.models import Project
from tests.harness import counts, exactly


def test_each_project_has_its_own_file(portal, sqlite):
    portal.load(sqlite, {"n": "INTEGER"}, [[1]])
    portal.define(sqlite, portal.job({"n": "INTEGER"}, [[2]]), slug="other")
    assert portal.step(slug="other")["status"] == "succeeded"
    assert sqlite.column() == [1]
    assert (Project.objects.get(slug="other").folder / "warehouse.sqlite3").exists()


def test_a_constraint_cannot_replace_or_ignore_a_row_in_silence(portal, sqlite):
    sqlite.sql("CREATE TABLE readings (n INTEGER PRIMARY KEY ON CONFLICT REPLACE, note TEXT UNIQUE ON CONFLICT IGNORE)")
    rows = [[1, "a"], [1, "b"], [2, "a"], [None, "c"]]
    step = portal.load(sqlite, {"n": "INTEGER", "note": "STRING"}, rows, error_limit=None)
    assert counts(step) == ("completed_with_errors", 4, 1, 3)
    assert sqlite.rows() == [(1, "a")]


def test_a_numeric_column_takes_only_the_decimals_that_a_float_keeps(portal, sqlite):
    sqlite.sql("CREATE TABLE readings (n DECIMAL(30,20))")
    step = portal.load(sqlite, {"n": "DECIMAL(30,20)"}, [[0.5], [exactly("0.12345678901234567891")]], error_limit=1)
    assert (counts(step), sqlite.column()) == (("completed_with_errors", 2, 1, 1), [0.5])


def test_names_that_differ_in_case_are_one_table_and_column(portal, sqlite):
    portal.load(sqlite, {"n": "INTEGER"}, [[1]])
    portal.load(sqlite, {"N": "INTEGER"}, [[2]], {"table": "READINGS"})
    assert sqlite.rows() == [(2,)]

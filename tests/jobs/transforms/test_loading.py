"""Transforms in a real load, from a project file."""

import json

from executions.models import OutputTable, StepRun
from tests.harness import counts

TYPES = {"id": "STRING", "ward": "STRING", "systolic": "INTEGER"}
ROWS = [["P-1", "a", 150], ["P-2", "a", 900], ["P-3", "b", None], ["P-4", "b", "many"], ["P-5", "c", 120]]
CONTRACT = [
    {"kind": "filter", "where": "systolic IS NOT NULL"},
    {"kind": "derive", "column": "high", "expression": "systolic >= $limit"},
    {"kind": "check", "rule": "systolic BETWEEN 40 AND 300", "message": "Implausible pressure"},
    {"kind": "pseudonymise", "columns": ["id"]},
]
LIMIT = {"values": {"limit": 140}}


def test_rows_are_transformed_and_no_clear_value_reaches_the_target(portal, warehouse):
    job = {"transforms": CONTRACT, "rejects_table": "turned_away", "key": ["id"]}
    step = portal.load(warehouse, TYPES, ROWS, job, action="MERGE", error_limit=None, **LIMIT)
    assert (counts(step), step["rows_filtered"]) == (("completed_with_errors", 5, 2, 2), 1)
    assert [(ward, bool(high)) for ward, high in warehouse.sql("SELECT ward, high FROM readings ORDER BY 1")] == [
        ("a", True),
        ("c", False),
    ]
    rejects = warehouse.sql("SELECT source_row, reasons, row_values FROM turned_away ORDER BY 1")
    assert [(row, reasons, json.loads(values)["ward"]) for row, reasons, values in rejects] == [
        (2, "the row fails a check: Implausible pressure", "a"),
        (4, '"systolic" is not a number', "b"),
    ]
    assert [each["values"]["id"] for each in portal.details()] == ["P-2", "P-4"]

    assert portal.step("--param", "limit=100")["rows_replaced"] == 2
    assert len(warehouse.sql("SELECT 1 FROM turned_away")) == 4
    assert "P-" not in str([warehouse.sql(f"SELECT * FROM {table}") for table in warehouse.tables()])


def test_a_failed_load_changes_neither_table(portal, postgres):
    job = {"transforms": CONTRACT, "rejects_table": "turned_away"}
    portal.load(postgres, TYPES, ROWS[:2], job, error_limit=1, **LIMIT)
    step = portal.load(postgres, TYPES, ROWS, job, error_limit=1, **LIMIT)
    assert (step["status"], "P-" in step["error"]) == ("failed", False)
    assert [len(postgres.sql(f"SELECT 1 FROM {table}")) for table in ("readings", "turned_away")] == [1, 1]


def test_a_lookup_reads_another_connection_with_the_runs_parameters(portal, postgres):
    postgres.sql("CREATE TABLE wards AS SELECT * FROM (VALUES ('a', 'Acute', 1), ('a', 'Old', 0)) t(code, title, site)")
    query = "SELECT code, title FROM wards WHERE site >= :site"
    transforms = [
        {"kind": "lookup", "connection": "warehouse", "query": query, "match": {"ward": "code"}},
        {"kind": "aggregate", "group_by": "title", "columns": [{"column": "top", "function": "max", "of": "systolic"}]},
    ]
    step = portal.load(postgres, TYPES, ROWS[:3], {"transforms": transforms}, values={"site": 1})
    assert (counts(step), postgres.sql("SELECT * FROM readings")) == (
        ("succeeded", 3, 2, 0),
        [("Acute", 900), (None, None)],
    )
    assert step["warnings"] == ["A row has no match in transform 1 (lookup), whose columns stay empty there."]
    [lineage] = OutputTable.objects.get().lineage.values()
    assert lineage["columns"] == [["title", "STRING", "c/ward"], ["top", "INTEGER", "c/systolic"]]

    assert "would be multiplied by several different matches" in portal.step("--param", "site=0")["error"]
    portal.step("--dry-run")
    measured = [
        (each["rows_in"], each["rows_out"], each["seconds"] > 0) for each in StepRun.objects.latest("pk").transforms
    ]
    assert measured == [(3, 3, True), (3, 2, True)]


def test_a_filter_that_leaves_nothing_does_not_empty_the_table(portal, sqlite):
    job = {"transforms": [{"kind": "filter", "where": "systolic < $limit"}]}
    portal.load(sqlite, TYPES, ROWS[4:], job, **LIMIT)
    assert "allow_empty" in portal.step("--param", "limit=0")["error"]


def test_a_total_of_an_empty_source_does_not_replace_the_table(portal, sqlite):
    count = {"kind": "aggregate", "columns": [{"column": "n", "function": "count"}]}
    job = {"transforms": [{"kind": "filter", "where": "systolic > 140"}, count]}
    portal.load(sqlite, TYPES, ROWS[:1], job)
    portal.serve(TYPES, [])
    assert ("allow_empty" in portal.step()["error"], sqlite.sql("SELECT n FROM readings")) == (True, [(1,)])
    portal.serve(TYPES, ROWS[4:])
    assert (portal.step()["status"], sqlite.sql("SELECT n FROM readings")) == ("succeeded", [(0,)])


def test_what_a_filter_keeps_from_the_target_is_not_among_its_rejects(portal, sqlite):
    job = {"transforms": [{"kind": "filter", "where": "ward = 'a'"}, CONTRACT[-1]], "rejects_table": "turned_away"}
    portal.load(sqlite, TYPES, [ROWS[0], ROWS[3]], job, error_limit=None)
    [(values,)] = sqlite.sql("SELECT row_values FROM turned_away")
    assert json.loads(values) == dict.fromkeys(TYPES)


def test_a_later_step_cannot_empty_the_table_of_rejects(portal, sqlite):
    first = portal.job(TYPES, [], {"error_limit": 1}, rejects_table="turned_away")
    second = portal.job(TYPES, [], {"action": "DROP"}, name="second", table="turned_away")
    assert "would empty what the earlier step" in portal.apply(portal.project_file(sqlite, first, second)).err


def test_a_lookup_that_cannot_read_is_named(portal, sqlite):
    lookup = {"kind": "lookup", "connection": "warehouse", "query": "SELECT * FROM gone", "match": "ward"}
    step = portal.load(sqlite, TYPES, ROWS[:1], {"transforms": [lookup]})
    assert step["error"].startswith("Transform 1 (lookup) could not read its rows.")


def test_a_parameter_of_the_transforms_needs_one_value(portal, sqlite):
    job = {"transforms": CONTRACT}
    for values, words in (([{"limit": 1}, {"limit": 2}], "needs the same value"), ({}, "needs a value for limit")):
        portal.define(sqlite, portal.job(TYPES, ROWS, {"values": values}, **job))
        assert words in portal.command("run", "ward", "plan").err


def test_transforms_are_checked_at_the_first_run_where_that_makes_the_mapping(portal, sqlite):
    job = {"columns": ["n"], "transforms": [{"kind": "derive", "column": "twice", "expression": "m * 2"}]}
    assert 'There is no column "m"' in portal.load(sqlite, [], [[1]], job)["error"]

"""The statements and answers of HAPI's own tests."""

import csv
import io
import json

import pytest

from connections.connectors.base.errors import StepError
from connections.connectors.fhir.hfql.parser import parse
from etlportal.demo.sample_server import Reply
from tests.connections.fhir.hfql.conftest import parameters_of

NO_MORE = Reply(200, b"1,HAPI FHIR 7.4.0\nmy-search-id,-1,\n")


@pytest.fixture
def wire(conformance):
    cases = json.loads((conformance / "hfql" / "wire.json").read_text())
    assert len(cases) == 6
    return {case["name"]: (parameters_of(case["request"]), Reply(200, case["body"].encode())) for case in cases}


def test_a_search_is_continued_as_recorded(fhir, wire):
    (asked, first), (continued, second) = wire["initial_search"], wire["continuation"]
    replies = [first, second, NO_MORE]
    fhir.on_request(lambda *_: replies.pop(0))
    sample = fhir.sample(asked["query"])
    assert [column.name for column in sample.columns] == ["name[0].family", "name[0].given[0]"]
    recorded = [line.split(",")[1:] for reply in (first, second) for line in reply.body.decode().splitlines()[2:]]
    assert (sample.rows, len(recorded)) == (recorded, 4)
    assert [parameters_of(request) for request in fhir.server.requests[1:]] == [
        continued | {"continuation": "my-search-id", "offset": offset, "fetchSize": 4} for offset in (4, 7)
    ]


@pytest.mark.parametrize(
    ("name", "rows"), [("introspect_tables", ["Account", "Patient"]), ("introspect_columns", ["FOO", "BAR"])]
)
def test_an_answer_with_no_search_is_not_continued(fhir, wire, name, rows):
    fhir.on_request(lambda given, _: wire[name][1] if given else None)
    assert fhir.sample("SELECT id FROM Patient").rows == [[row] for row in rows]
    assert len(fhir.server.requests) == 1
    with fhir.source() as source:
        assert source.probe().endswith("with HFQL.")
    assert parameters_of(fhir.server.requests[-1]) == wire["introspect_tables"][0]


@pytest.mark.parametrize("name", ["statement_error", "select_error"])
def test_a_recorded_error_fails(fhir, wire, name):
    asked, reply = wire[name]
    fhir.on_request(lambda *_: reply)
    for read in (fhir.rows, fhir.sample):
        with pytest.raises(StepError, match="could not run the query") as raised:
            read(asked["query"])
        assert ["-1", raised.value.detail] == [*csv.reader(reply.body.decode().splitlines())][-1]


def answer_from(case, given):
    """The case's rows or error on the wire, with the counts and the columns that a checked read adds."""
    sent, rows = parse(given["query"]), case.get("first_rows", [])
    types = case.get("types", []) + ["STRING"] * len(sent.columns)
    select = [
        {"clause": "*" if column.is_count else column.expression, "alias": name, "dataType": data_type}
        for name, column, data_type in zip(sent.column_names, sent.columns, types, strict=False)
    ]
    if "'_lastUpdated'" in given["query"]:
        rows = [[len(rows)]] if "'le" in given["query"] else []
    elif sent.is_counted and not parse(case["statement"]).is_counted:
        rows = [[len(rows)]]
    elif "LIMIT" not in case["statement"].upper() or len(select) > 1:
        added = {"etlportal_0": "id-{}", "etlportal_1": "2024-01-01T00:00:00.000Z"}
        rows = [row + [added[each["alias"]].format(n) for each in select[len(row) :]] for n, row in enumerate(rows)]
    else:
        rows = [[f"id-{n}"] for n in range(len(rows))]
    text = io.StringIO()
    lines = [[-1, case["error"]]] if "error" in case else [[n, *row] for n, row in enumerate(rows)]
    csv.writer(text, lineterminator="\n").writerows([[1, "HAPI"], ["", -1, json.dumps({"select": select})], *lines])
    return Reply(200, text.getvalue().encode())


@pytest.mark.parametrize("number", range(26))
def test_each_statement_gives_its_columns_and_rows_or_its_error(fhir, conformance, number):
    case = json.loads((conformance / "hfql" / "statements.jsonl").read_text().splitlines()[number])
    query, fhir.options["page_size"] = case["statement"], 100
    fhir.on_request(lambda given, _: answer_from(case, given))
    if "error" in case:
        with pytest.raises(StepError) as raised:
            fhir.rows(query)
        assert raised.value.detail == case["error"]
        return
    assert fhir.rows(query) == [
        tuple(None if cell in (None, "") else str(cell) for cell in row) for row in case.get("first_rows", [])
    ]
    if "columns" in case:
        assert parse(query).column_names == case["columns"]
    if "types" in case:
        is_counted = parse(query).is_counted
        kinds = {"DECIMAL": "DOUBLE", "JSON": "STRING" if is_counted else "JSON"}
        assert [str(each.type) for each in fhir.sample(query).suggested] == [
            kinds.get(each, each) for each in case["types"]
        ]

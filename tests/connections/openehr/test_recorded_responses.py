"""Public responses of EHRbase and Better, loaded into PostgreSQL with a generated mapping."""

import json
from collections import Counter
from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest

from connections.connectors.openehr.aql.parser import parse
from jobs.models import Job
from tests.harness import replay


def expected(cell, fields, column_type):
    """What the manual says of these types, worked out without the engine."""
    for field in fields:
        cell = cell and cell.get(field)
    if isinstance(cell, dict) and column_type != "JSON":
        cell = cell["value"]
    if cell is None or column_type in ("JSON", "BOOLEAN", "INTEGER"):
        return cell
    if column_type == "TIMESTAMP":
        moment = datetime.fromisoformat(cell)
        return (moment if moment.tzinfo else moment.replace(tzinfo=ZoneInfo("Europe/Ljubljana"))).astimezone(UTC)
    if column_type == "STRING":
        return cell if isinstance(cell, str) else json.dumps(cell)
    return {"DOUBLE": float, "DATE": date.fromisoformat, "UUID": UUID}[column_type](cell)


def comparable(value):
    if isinstance(value, dict):
        return tuple(sorted((name, comparable(item)) for name, item in value.items()))
    if isinstance(value, list):
        return tuple(map(comparable, value))
    return Decimal(repr(value)) if type(value) in (int, float) else (type(value), value)


def check(portal, postgres, cases):
    """Each case is a query, its rows as lists, and the server's answer."""
    jobs = [{"name": f"j{n}", "table": f"t{n}", "query": query} for n, (query, _, _) in enumerate(cases)]
    values = [dict.fromkeys(parse(query).parameters, "x") for query, _, _ in cases]
    jobs = [job | {"parameter_sets": [{"name": "only", "values": v}]} for job, v in zip(jobs, values, strict=True)]
    file = portal.project_file(postgres, *jobs)
    file["plans"] = [{"name": job["name"], "steps": [{"job": job["name"]}]} for job in jobs]
    applied = portal.apply(file)
    assert applied.code == 0, applied.err

    with postgres.connect() as database:
        for job, (query, rows, answer) in zip(jobs, cases, strict=True):
            [select] = parse(query).selects
            # The recording already begins at the query's own offset, and is in the query's own order.
            answer.first_offset, answer.may_order = select.offset, select.limit is not None
            portal.server.faults.before_query = answer
            result = portal.command("run", "ward", job["name"])
            assert result.code == 0, (query, result.out)

            names = [column.alias or column.text for column in select.columns]
            picks = []
            for mapped in Job.objects.get(name=job["name"]).mapping.all():
                source = mapped.source or mapped.column
                name = max((n for n in names if source == n or source.startswith(f"{n}.")), key=len)
                picks.append((names.index(name), source[len(name) :].split(".")[1:], mapped.type))
            assert {names[position] for position, _, _ in picks} == set(names if rows else [])
            wanted = [[expected(row[position], *how) for position, *how in picks] for row in rows[: select.limit]]
            found = [list(row) for row in database.execute(f"SELECT * FROM {job['table']}")]
            found = [[v.astimezone(UTC) if isinstance(v, datetime) else v for v in row] for row in found]
            assert Counter(map(comparable, found)) == Counter(map(comparable, wanted)), query


@pytest.mark.parametrize("part", range(4))
def test_ehrbase(portal, postgres, conformance, part):
    lines = (conformance / "aql_results" / "ehrbase_2.jsonl").read_text().splitlines()
    recorded = [json.loads(line) for line in lines[part::4]]
    assert len(recorded) > 200
    answers = [(each["query"], each["response"]["columns"], each["response"]["rows"]) for each in recorded]
    check(portal, postgres, [(query, rows, replay(columns, rows)) for query, columns, rows in answers])


def test_better_native(portal, postgres, conformance):
    portal.source = {"name": "cdr", "type": "better", "url": portal.server.native_url}
    cases = []
    for path in sorted((conformance / "aql_results" / "better_native").glob("*.json")):
        recorded = json.loads(path.read_text())
        names = parse(recorded["aql"]).selects[0].column_names
        rows = [[row.get(name) for name in names] for row in recorded["resultSet"]]
        cases.append((recorded["aql"], rows, replay(names, recorded["resultSet"], key="resultSet")))
    assert len(cases) == 6
    check(portal, postgres, cases)

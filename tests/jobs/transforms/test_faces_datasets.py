"""A job as a dataset."""

import csv
import io
import json
from contextlib import ExitStack, closing
from http.client import HTTPConnection, IncompleteRead
from pathlib import Path

import pytest

from etlportal.demo.sample_server import Reply
from jobs import datasets
from jobs.models import Job
from projects.models import AuditEntry, Project, Role
from tests.cluster import HOST
from tests.harness import wait_until
from tests.projects.conftest import join

COUNTING = "WITH RECURSIVE t(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM t WHERE n < :most) SELECT n FROM t"
JOB = {
    "source": "warehouse",
    "query": COUNTING,
    "mapping": [{"column": "n", "type": "INTEGER"}],
    "transforms": [
        {"kind": "check", "rule": "n <> $bad", "message": "Bad"},
        {"kind": "filter", "where": "n >= $least"},
        {"kind": "derive", "column": "text", "expression": "CASE WHEN n > 1 THEN 'a\"' || chr(10) || n END"},
    ],
    "parameter_sets": [
        {"name": name, "action": "TRUNCATE", "values": {"most": 3, "bad": 0, "least": 0}, "error_limit": limit}
        for name, limit in (("strict", 0), ("lenient", 1))
    ],
}
STEPS = [{"job": "job", "parameter_set": "strict"}]


@pytest.fixture
def ask(portal, sqlite):
    portal.define(sqlite, JOB, steps=STEPS)
    client = join(Project.objects.get(), "analyst", Role.ANALYST).api.client

    def ask(parameter_set="strict", format="json", **parameters):
        body = {"parameter_set": parameter_set, "format": format, "parameters": parameters}
        return client.post(ask.url, body, "application/json")

    ask.url, ask.client = f"/api/v1/projects/ward/jobs/{Job.objects.get().pk}/dataset/", client
    return ask


def test_rows_come_as_json_and_csv_and_nothing_is_loaded(ask, sqlite):
    assert json.loads(ask("lenient", bad=2).getvalue()) == {
        "columns": [{"name": "n", "type": "INTEGER"}, {"name": "text", "type": "STRING"}],
        "rows": [{"n": 1, "text": None}, {"n": 3, "text": 'a"\n3'}],
        "rows_read": 3,
        "rows_sent": 2,
        "rows_rejected": 1,
        "rows_filtered": 0,
        "warnings": [],
        "reject_reasons": [{"reason": "the row fails a check: Bad", "rows": 1}],
    }
    answer = ask.client.get(ask.url, {"parameter_set": "lenient", "param": "bad=2"}, headers={"Accept": "text/csv"})
    content = answer.getvalue()
    assert content.decode("utf-8-sig") == '"n","text"\r\n"1",\r\n"3","a""\n3"\r\n'
    assert (answer["Rows-Rejected"], answer["Content-Length"]) == ("1", str(len(content)))
    assert json.loads(ask(least=9).getvalue())["rows"] == []
    assert ask(format="csv", least=9).getvalue().decode("utf-8-sig") == '"n","text"\r\n'
    assert sqlite.tables() == []
    looks = AuditEntry.objects.filter(action="read the dataset of").values_list("difference", flat=True)
    assert sorted(looks)[::2] == [
        'Parameter set "lenient". Overridden: bad.',
        'Parameter set "strict". Overridden: least.',
    ]


def test_a_failure_before_the_first_row_has_its_status(ask, portal, sqlite, monkeypatch):
    def failure(answer):
        return answer.status_code, answer.json()["detail"]

    assert failure(ask(None)) == (400, "parameter_set: Name one of the job's sets. Choose from: strict, lenient.")
    assert failure(ask(mots=1)) == (400, 'parameters.mots: The job has no such parameter. Did you mean "most"?')
    assert failure(ask(most="many"))[0] == ask.client.get(ask.url, {"param": "most"}).status_code == 400
    assert failure(ask(most=[1])) == (400, "parameters.most: Expected text, a number, true or false.")
    rejected = "A row was rejected, and error_limit allows none: the row fails a check: Bad."
    assert failure(ask(format="csv", bad=2)) == (422, rejected)
    portal.server.faults.before_query = lambda *_: Reply(401)
    portal.define(
        sqlite, JOB | {"source": "cdr", "query": "SELECT c/n AS n FROM COMPOSITION c WHERE c/n < $most"}, steps=STEPS
    )
    assert ask().status_code == 502
    portal.define(sqlite, JOB, steps=STEPS)
    monkeypatch.setattr(datasets, "MOST_SECONDS", 0.3)
    assert failure(ask(most=10**12, least=10**12))[1].startswith("It took over")


def test_a_later_failure_leaves_the_answer_unreadable(ask):
    def broken_off(format):
        received = []
        with pytest.raises(ConnectionResetError):
            received.extend(ask(format=format, most=120_000, bad=120_000))
        assert len(received) > 5
        return b"".join(received).decode("utf-8-sig")

    text = broken_off("json")
    assert '"error": "INCOMPLETE: A row was rejected' in text
    with pytest.raises(json.JSONDecodeError):
        json.loads(text)
    with pytest.raises(csv.Error, match="unexpected end"):
        list(csv.reader(io.StringIO(broken_off("csv")), strict=True))


def test_an_answer_that_is_never_read_gives_its_place_back(ask):
    first, second, third = ask(), ask(), ask()
    assert (third.status_code, third["Retry-After"]) == (429, "5")
    first.close()
    second.close()
    assert json.loads(ask().getvalue())["rows_sent"] == 3


def sandboxes_in(folder):
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            found += [process] * (process / "cwd").readlink().is_relative_to(folder)
        except OSError:
            continue
    return found


def test_the_real_server_breaks_off_and_notices_a_client_that_leaves(embedded, sqlite):
    spills = embedded.folder / "spills"
    spills.mkdir()
    embedded.define(sqlite, JOB, steps=STEPS)
    embedded.environment["TMPDIR"] = str(spills)
    embedded.open_site()
    [job] = embedded.api("GET", "jobs/")["results"]
    token = embedded.command("token", "ward", "--user", "reader", "--role", "analyst").out.strip()

    with ExitStack() as connections:

        def ask(**parameters):
            connection = connections.enter_context(closing(HTTPConnection(HOST, embedded.port, timeout=30)))
            body = json.dumps({"parameter_set": "strict", "format": "csv", "parameters": parameters})
            headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
            connection.request("POST", f"/api/v1/projects/ward/jobs/{job['id']}/dataset/", body, headers)
            return connection

        with pytest.raises(IncompleteRead) as cut:
            ask(most=120_000, bad=120_000).getresponse().read()
        assert cut.value.partial.endswith(b"fails a check: Bad.")
        wait_until(lambda: not sandboxes_in(spills))

        # One is being sent rows, and the other would wait for ever for its first.
        with ask(most=10**12).getresponse() as sending:
            assert sending.status == 200
            ask(most=10**12, least=10**12)
            wait_until(lambda: len(sandboxes_in(spills)) == 2)
    wait_until(lambda: not sandboxes_in(spills), 10)

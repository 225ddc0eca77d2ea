import json
import signal
from decimal import Decimal

import pytest

from executions.models import OutputFile, StepRun
from projects.models import Project, Role
from projects.store import file_readable
from tests.connections.rest.api import HANG_UP, Reply
from tests.connections.rest.driving import journal_in, outcomes_in
from tests.harness import counts, wait_until
from tests.projects.conftest import join
from tests.warehouses.sqlite import SqliteWarehouse

MAPPING = [{"column": "id"}, {"column": "n", "type": "INTEGER"}]


def define(portal, api, rows, send, error_limit=0, **plan):
    """A job that gets `rows` from the API and posts them back. Gives the list of those posts."""
    posts, answer = [], api.answer

    def either(call):
        if call.method == "GET":
            return rows
        posts.append(call)
        return answer(call)

    api.answer, portal.source = either, api.connection()
    job = {"source": "api", "target": "api", "table": "", "request": {}, "send": send, "mapping": MAPPING}
    portal.define(SqliteWarehouse, job | {"parameter_sets": [{"name": "all", "error_limit": error_limit}]}, **plan)
    return posts


def numbered(count):
    return [{"id": f"p{n}", "n": n} for n in range(count)]


def kept_outcomes():
    [kept] = OutputFile.objects.all()
    return outcomes_in(journal_in(file_readable(kept.stored).open().read()))


def test_pages_are_loaded_with_a_suggested_mapping_and_the_project_is_exported_without_its_secret(portal, api, sqlite):
    records = [b'{"id": "007", "lab": {"mmol": 0.10}}', b'"stray"', b'{"id": "008", "lab": {"mmol": 12.25}}']
    api.answer = lambda call: b'{"data": [%b]}' % b",".join(records[call.number("offset") :][:2])
    portal.source = api.connection(api_key="s3cret")
    request = {"query": {"ward": "$ward"}, "record_path": "data", "paging": "offset", "id_path": "id"}
    sets = [{"name": "all", "values": {"ward": "A"}, "error_limit": 1}]
    portal.define(sqlite, {"source": "api", "request": request, "parameter_sets": sets})
    assert counts(portal.step()) == ("completed_with_errors", 3, 2, 1)
    assert [(id_, Decimal(str(mmol))) for id_, mmol in sqlite.sql("SELECT * FROM readings")] == [
        ("007", Decimal("0.1")),
        ("008", Decimal("12.25")),
    ]
    assert portal.reasons() == [[(None, "is not a JSON object")]]
    exported = portal.command("export", "ward").out
    assert ("ward=$ward" in exported, "s3cret" in exported) == (True, False)

    asked = {"connection": "api", "request": request, "parameters": {"ward": "A"}, "limit": 1}
    preview = join(Project.objects.get(), "analyst", Role.ANALYST).api("POST", "queries/preview/", asked)
    assert [each["name"] for each in preview["columns"]] == ["id", "lab"]
    assert [row[0] for row in preview["rows"]] == ["007"]


def test_a_refused_row_is_a_reject_and_the_report_says_what_was_sent(portal, api):
    api.answer = lambda call: [{"error": "Ann is unknown"} if row["n"] == 1 else {"id": 7} for row in call.json]
    posts = define(portal, api, numbered(3), {"rows_per_request": 2, "id_path": "id"}, error_limit=1)
    assert (counts(portal.step("--dry-run")), posts) == (("succeeded", 3, 3, 0), [])
    assert counts(portal.step()) == ("completed_with_errors", 3, 2, 1)
    [reject] = portal.details()
    assert (reject["values"]["id"], reject["detail"]) == ("p1", "Ann is unknown")
    assert kept_outcomes() == {"p0": "sent", "p1": "refused", "p2": "sent"}
    assert StepRun.objects.latest("pk").warnings == [
        "A REST API cannot roll back. Rows that it took: 2. Refused: 1. Outcome unknown: 0. "
        "The file sent.jsonl lists each."
    ]


@pytest.mark.parametrize("last", [{"id": "p3", "n": "x"}, {"id": None, "n": 3}])
def test_a_row_that_cannot_be_sent_fails_the_step_before_any_is(portal, api, last):
    posts = define(portal, api, [*numbered(3), last], {"path": "/p/$id"})
    assert (counts(portal.step()), posts) == (("failed", 4, 0, 1), [])


def test_a_failed_step_is_not_retried_and_its_rerun_has_the_same_keys(portal, api):
    api.gives({}, Reply(422), *[HANG_UP] * 5, {})
    posts = define(portal, api, numbered(4), {"idempotency_header": "Key"}, error_limit=1, retries=2)
    failed = portal.run()
    [step] = failed["steps"]
    assert counts(step) == ("failed", 4, 1, 1)
    assert step["error"] == (
        'The server of "api" broke off the connection. Gave up after 5 tries. It is not known whether the API took '
        "a row: see sent.jsonl. What was sent cannot be taken back, so it is not repeated automatically."
    )
    assert "took: 1. Refused: 1. Outcome unknown: 1." in StepRun.objects.get().warnings[0]
    assert kept_outcomes() == {"p0": "sent", "p1": "refused", "p2": "unknown"}
    assert counts(portal.step("--rerun", failed["id"])) == ("succeeded", 4, 4, 0)
    assert len({(post.body, post.headers["Key"]) for post in posts}) == 4


def test_requests_have_the_chosen_size_however_the_rows_came(portal, api, monkeypatch):
    monkeypatch.setattr("jobs.engine.feeds._BATCH_SECONDS", 0)
    posts = define(portal, api, [], {"rows_per_request": 4})
    post = api.answer
    api.answer = lambda call: numbered(10)[call.number("offset") :][:3] if call.method == "GET" else post(call)
    portal.define(
        SqliteWarehouse,
        json.loads((portal.folder / "project.yaml").read_text())["jobs"][0] | {"request": {"paging": "offset"}},
    )
    portal.step()
    assert [len(each.json) for each in posts] == [4, 4, 2]


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT], ids=lambda number: number.name)
def test_after_a_stop_or_a_kill_the_report_tells_what_was_sent(process, api, how):
    def answer(call):
        if call.json["n"] != 2:
            return {}
        wait_until(lambda: process.sql("SELECT rows_loaded FROM executions_steprun") == [(2,)], 10)
        running.send_signal(how)
        return api.hang() if how == signal.SIGKILL else {}

    api.answer = answer
    posts = define(process, api, numbered(200), {"requests_per_second": 5}, retries=2)
    running = process.start("run", "ward", "plan", "--json")
    running.communicate(timeout=30)
    if how == signal.SIGKILL:
        process.run("--dry-run")  # settles what was left
    [(status, loaded, error), *_] = process.sql("SELECT status, rows_loaded, error FROM executions_steprun ORDER BY id")
    assert process.command("files", "ward", 1, "--save", 1).code == 0
    outcomes = list(outcomes_in(journal_in((process.folder / "sent.jsonl").read_bytes())).values())
    lasts = "What was sent cannot be taken back, so it is not repeated automatically."
    if how == signal.SIGKILL:
        assert (status, loaded, error) == ("failed", 2, f"The step was interrupted. {lasts}")
        assert (outcomes, len(posts)) == (["sent", "sent", "sending"], 3)
    else:
        assert (status, loaded, error) == ("stopped", len(posts), f"The step was stopped. {lasts}")
        assert outcomes == ["sent"] * len(posts)
        assert 3 <= len(posts) < 200

"""Whole jobs on servers that understand less than HAPI, and share no code with the sample server."""

import csv
import io
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode

import pytest

from connections.diagnosis import connection_test
from tests.connections.fhir.hfql.conftest import parameters_of
from tests.connections.fhir.views.conftest import view

FAMILIES = [f"Patient {number}" for number in range(7)]
QUERY = {"query": "SELECT name[0].family AS family FROM Patient WHERE active = true"}
PAST, FUTURE = "2024-01-01T00:00:00Z", "2124-01-01T00:00:00Z"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.cache_controls.add(self.headers["Cache-Control"])
        path, _, query = self.path.partition("?")
        self.reply(*(self.server.answer(dict(parse_qsl(query))) if path == "/Patient" else (404, "")))

    def do_POST(self):
        self.reply(*self.server.answer(parameters_of(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))))

    def reply(self, status, text):
        self.send_response(status)
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def plain():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.cache_controls = set()
        server.options = {"type": "fhir", "url": f"http://127.0.0.1:{server.server_port}", "retries": 0}
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def load(portal, plain, sqlite):
    def run(answer, job=QUERY, **options):
        plain.answer = answer
        portal.source = {"name": "cdr", "page_size": 3} | plain.options | options
        portal.define(sqlite, job)
        return portal.step()

    return run


def page(search, columns, rows):
    select = [{"clause": clause, "alias": alias, "dataType": "STRING"} for alias, clause in columns.items()]
    text = io.StringIO()
    head = [[1, "Plain"], [search, -1, json.dumps({"select": select}, indent=1) if select else ""]]
    csv.writer(text, lineterminator="\n").writerows(head + rows)
    return 200, text.getvalue()


def hfql(counts="all", gives=7, past_the_end=None, empty_columns=False):
    added = {"etlportal_0": "id", "etlportal_1": "meta.lastUpdated"} if empty_columns else {}

    def answer(given):
        query, offset = given.get("query", ""), given.get("offset", 0)
        if "count(" in query and counts != "passed over":
            if counts == "refused":
                return 400, ""
            if counts == "error" or (counts == "only plain" and "search_match" in query):
                return page("", {"Error": "Error"}, [[-1, "Unsupported"]])
            is_nothing = {"by time": "'gt", "no times": "_lastUpdated"}.get(counts, "never") in query
            return page("", {"count(*)": "count(*)"}, [[0, 0 if is_nothing else 7]])
        if offset >= gives and past_the_end:
            return past_the_end, ""
        rows = [[n, family, *[""] * len(added)] for n, family in enumerate(FAMILIES[:gives])]
        columns = {"family": "name[0].family"} | (added if "etlportal_" in given.get("statement", query) else {})
        rows = [row[: len(columns) + 1] for row in rows[offset : offset + given.get("fetchSize", 1000)]]
        return page("search", columns if query or "offset" not in given else {}, rows)

    return answer


@pytest.mark.parametrize("counts", ["all", "by time", "no times", "only plain"])
def test_rows_with_no_ids_or_times_are_checked_by_their_number(load, sqlite, counts):
    step = load(hfql(counts, empty_columns=counts == "by time"))
    assert (step["status"], sqlite.column("family")) == ("succeeded", FAMILIES)
    assert "only their number was checked" in str(step["warnings"])
    assert "counted 7 resources, and then gave 5 rows" in load(hfql(counts, gives=5))["error"]


@pytest.mark.parametrize("counts", ["passed over", "refused"])
def test_a_server_with_no_count_is_read_twice(load, sqlite, counts):
    step = load(hfql(counts))
    assert (step["status"], sqlite.column("family")) == ("succeeded", FAMILIES)
    assert "gives no count" in str(step["warnings"])
    whole, cut, reads = hfql(counts), hfql(counts, gives=5), []

    def cut_the_second_time(given):
        reads.extend([given] if "etlportal_" in given.get("query", "") else [])
        return (cut if len(reads) > 1 else whole)(given)

    assert "gave 7 rows and then 5" in load(cut_the_second_time)["error"]


@pytest.mark.parametrize("way", [{"counts": "error"}, {"counts": "refused", "past_the_end": 404}])
def test_where_the_end_is_in_doubt_the_failure_names_the_way_out(load, sqlite, way):
    assert "set the connection's hfql_check to none" in load(hfql(**way))["error"]
    assert (load(hfql(**way), hfql_check="none")["status"], sqlite.column("family")) == ("succeeded", FAMILIES)


def test_a_search_that_is_forgotten_after_its_last_page_is_proven_by_the_count(load, sqlite):
    assert (load(hfql(past_the_end=410))["status"], sqlite.column("family")) == ("succeeded", FAMILIES)
    assert "counted 7" in load(hfql(gives=5, past_the_end=410))["error"]


def test_groups_are_continued_and_never_end_on_a_full_page(load, sqlite):
    job = {"query": "SELECT name[0].family AS family, count(*) AS n FROM Patient GROUP BY name[0].family"}

    def groups(search, size, rows):
        def answer(given):
            offset = given.get("offset", 0)
            return page(search, {"family": "family", "n": "*"}, [[n, n, 1] for n in range(offset, rows)][:size])

        return answer

    load(groups("search", 2, 5), job)
    assert sqlite.column("family") == list("01234")
    assert "no way to ask for the next" in load(groups("", 10_000, 10_001), job)["error"]


def test_the_recorded_answers_load_as_they_are(load, sqlite, conformance):
    bodies = {each["name"]: each["body"] for each in json.loads((conformance / "hfql" / "wire.json").read_text())}
    bodies = {0: bodies["initial_search"], 4: bodies["continuation"], 7: "1,HAPI FHIR 7.4.0\nmy-search-id,-1,\n"}
    job = {"query": "from Patient select name[0].family, name[0].given[0]"}
    step = load(lambda given: (200, bodies[given.get("offset", 0)]), job)
    assert (step["status"], sorted(sqlite.column("name_given"))) == ("succeeded", ["Homer"] * 2 + ["Marge"] * 2)


def test_hfql_passes_the_connection_test_with_no_capability_statement(plain, saved):
    plain.answer = hfql()
    assert connection_test(connection=saved(plain.options)).message.endswith("with HFQL.")


def search(times=(None,) * 7, total=True, self_link=False, by_time=False, gives=7):
    def answer(given):
        found = [
            {"resourceType": "Patient", "id": str(n)} | ({"meta": {"lastUpdated": time}} if time else {})
            for n, time in enumerate(times)
            if not (by_time and "_lastUpdated" in given) or time == PAST
        ]
        start = int(given.get("start", 0))
        links = {"self": given} if self_link else {}
        links |= {"next": given | {"start": start + 3}} if start + 3 < len(found[:gives]) else {}
        bundle = {
            "resourceType": "Bundle",
            "type": "searchset",
            "link": [{"relation": name, "url": f"Patient?{urlencode(query)}"} for name, query in links.items()],
            "entry": [{"resource": each} for each in found[:gives][start : start + 3]],
        }
        return 200, json.dumps(bundle | ({"total": len(found)} if total else {}))

    return answer


@pytest.mark.parametrize(
    "way", [{}, {"total": False}, {"total": False, "times": [PAST] * 7}, {"times": [FUTURE] * 7, "self_link": True}]
)
def test_a_plain_search_loads_and_asks_for_no_cached_one(load, plain, sqlite, way):
    assert (load(search(**way), {"view": view()})["status"], sqlite.column("id")) == ("succeeded", list("0123456"))
    assert plain.cache_controls == {"no-cache"}


@pytest.mark.parametrize("times", [[None] * 7, [PAST] * 5 + [None, FUTURE]])
def test_a_short_search_fails_though_a_search_by_time_misses_nothing(load, times):
    assert "It counted 7 and gave 5" in load(search(times, by_time=True, gives=5), {"view": view()})["error"]

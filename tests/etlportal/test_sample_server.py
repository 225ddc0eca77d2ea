import json
import threading
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection, IncompleteRead
from urllib.parse import urlencode, urlsplit

import pytest

from etlportal.demo.sample_server import (
    Faults,
    Login,
    Refusal,
    Reply,
    Repository,
    SampleServer,
    blood_pressure,
    sample_repository,
)

A, B, C = (f"{digit * 8}-0000-4000-8000-000000000000" for digit in "abc")
EVENT = "o/data[at0001]/events[at0006]"
SYSTOLIC = f"{EVENT}/data[at0003]/items[at0004]/value"
DIASTOLIC = f"{EVENT}/data[at0003]/items[at0005]/value"
SUBJECT = "e/ehr_status/subject/external_ref/id/value"
FROM = "FROM EHR e CONTAINS COMPOSITION c CONTAINS OBSERVATION o[openEHR-EHR-OBSERVATION.blood_pressure.v2]"
READINGS = f"SELECT {SYSTOLIC}/magnitude AS systolic {FROM}"
ALL_READINGS = [[120], [150], [135], [120]]


@pytest.fixture
def repository():
    """Three patients, the last without records. As text the times sort B, A, C; as instants A, B, C."""
    repository = Repository()
    first, second, _ = (repository.add_ehr() for _ in range(3))
    repository.commit(first, blood_pressure([(120, 80), (150, 95)], "2025-01-01T08:00:00+02:00"), A)
    repository.commit(first, blood_pressure([(135, 85)], "2025-01-01T07:00:00+00:00"), B)
    repository.commit(second, blood_pressure([(120, 70)], "2025-03-01T08:00:00+01:00"), C)
    return repository


@pytest.fixture
def server(repository):
    with SampleServer(repository) as server:
        yield server


def connect(url):
    return closing(HTTPConnection(urlsplit(url).netloc, timeout=10))


def post(url, content, authorization=""):
    with connect(url) as connection:
        connection.request("POST", urlsplit(url).path, content, {"Authorization": authorization})
        response = connection.getresponse()
        return response.status, json.loads(response.read() or "null")


def ehrbase(server, aql, authorization="", **fields):
    return post(f"{server.ehrbase_url}/query/aql", json.dumps({"q": aql, **fields}), authorization)


def better(server, aql, **fields):
    return post(f"{server.better_url}/query/aql", json.dumps({"q": aql, **fields}))


def native(server, aql, **parameters):
    return post(f"{server.native_url}/query", json.dumps({"aql": aql, "aqlParameters": parameters}))


def token(server, grant, **form):
    return post(server.token_url, urlencode({"grant_type": grant, "client_id": "etlportal", **form}))


def test_paths_with_a_shared_prefix_stay_on_one_event(repository):
    aql = f"SELECT {SYSTOLIC}/magnitude, {DIASTOLIC}/magnitude, {SYSTOLIC}/magnitude_status, 'x' {FROM}"
    assert repository.query(aql) == [
        [120, 80, None, "x"],
        [150, 95, None, "x"],
        [135, 85, None, "x"],
        [120, 70, None, "x"],
    ]


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        (f"{DIASTOLIC}/magnitude > 80", [150, 135]),
        (f"{DIASTOLIC} <= 80", [120, 120]),
        (f"{DIASTOLIC}/magnitude = '80'", []),
        ("c/context/start_time < '2025-01-01T06:30:00'", [120, 150]),
        ("c/context/start_time/value < '2025-01-01T07:30:00'", [135]),
        ("c/context/start_time >= '2025-02'", [120]),
        (f"{SUBJECT} LIKE 'S?MPLE*1' AND {SYSTOLIC}/units LIKE 'mm[Hg]'", [120, 150, 135]),
        (f"{DIASTOLIC}/magnitude MATCHES {{$some, 70}}", [150, 135, 120]),
        (f"EXISTS {SYSTOLIC} AND NOT EXISTS o/protocol", [120, 150, 135, 120]),
        (f"NOT {SYSTOLIC}/magnitude_status = '<'", []),
        ("o/absent = 1 OR NOT (systolic < 130 OR systolic > 140)", [135]),
        (f"c/uid/value >= '{A}' AND c/uid/value < '{C}'", [120, 150, 135]),
        (f"c/uid/value > '{B}'", [120]),
        (f"c/uid/value = '{B}::sample.etlportal::1'", [135]),
        (f"c/uid/value = '{B}::sample.etlportal::2'", []),
    ],
)
def test_where_filters_rows(repository, condition, expected):
    rows = repository.query(f"{READINGS} WHERE {condition}", {"some": [85, 95]})
    assert rows == [[value] for value in expected]


@pytest.mark.parametrize(
    ("aql", "expected"),
    [
        (f"SELECT {SUBJECT} FROM EHR e NOT CONTAINS COMPOSITION", [["SAMPLE-0003"]]),
        ("SELECT COUNT(*) FROM ENTRY", [[3]]),
        ("SELECT COUNT(*) FROM EHR CONTAINS TOP 1 COMPOSITION", [[2]]),
        ("SELECT COUNT(*) FROM COMPOSITION CONTAINS (OBSERVATION AND EVALUATION)", [[0]]),
        ("SELECT COUNT(o), COUNT(x) FROM COMPOSITION CONTAINS (OBSERVATION o OR EVALUATION x)", [[3, 0]]),
        ("SELECT COUNT(*) FROM OBSERVATION CONTAINS (ELEMENT[at0004] AND ELEMENT[at0005])", [[6]]),
        ("SELECT x/value/magnitude FROM ELEMENT x[at0005, 'Diastolic']", [[80], [95], [85], [70]]),
        ("SELECT x/value/magnitude FROM ELEMENT x[value/magnitude > 140]", [[150]]),
        (f"SELECT DISTINCT {SYSTOLIC}/magnitude {FROM}", [[120], [150], [135]]),
        (
            f"SELECT {SUBJECT}, COUNT(*) AS n, AVG({SYSTOLIC}/magnitude), MAX({DIASTOLIC}/magnitude) {FROM} ORDER BY n",
            [["SAMPLE-0002", 1, 120, 70], ["SAMPLE-0001", 3, 135, 95]],
        ),
        (f"SELECT COUNT(DISTINCT {SYSTOLIC}), SUM({SYSTOLIC}/magnitude), MIN(o/x) {FROM}", [[3, 525, None]]),
        (f"{READINGS} ORDER BY c/context/start_time DESC, systolic DESC", [[120], [135], [150], [120]]),
        (f"{READINGS} ORDER BY {SYSTOLIC} LIMIT 2 OFFSET 1", [[120], [135]]),
        (f"SELECT TOP 1 {SYSTOLIC}/magnitude {FROM} ORDER BY {DIASTOLIC} DESC", [[150]]),
        (f"SELECT SQUASH({SYSTOLIC}/magnitude) {FROM}", [[[120, 150]], [[135]], [[120]]]),
        (f"{READINGS} LIMIT 1 UNION ALL {READINGS} OFFSET 1 LIMIT 1", [[120], [150]]),
    ],
)
def test_query_gives_these_rows(repository, aql, expected):
    assert repository.query(aql) == expected


@pytest.mark.parametrize(("direction", "expected"), [("ASC", [80, 95, None]), ("DESC", [95, 80, None])])
def test_nulls_sort_last(direction, expected):
    repository = Repository()
    repository.commit(repository.add_ehr(), blood_pressure([(1, None), (2, 95), (3, 80)]))
    rows = repository.query(f"SELECT {DIASTOLIC}/magnitude AS d {FROM} ORDER BY d {direction}")
    assert rows == [[value] for value in expected]


@pytest.mark.parametrize(
    ("aql", "message"),
    [
        ("SELECT", "ends too early"),
        ("SELECT x/name FROM EHR e", "variable x"),
        ("SELECT o FROM OBSERVATON o", "no class OBSERVATON"),
        (f"{READINGS} WHERE systolic > $low", "parameter low"),
        (f"SELECT LENGTH(c/name/value) {FROM}", "function LENGTH"),
        (f"SELECT SUM(c/name/value) {FROM}", "SUM takes numbers"),
        (f"SELECT COUNT(*) AS n {FROM} WHERE n > 1", "function COUNT"),
        (f"{READINGS} UNION ALL SELECT 1, 2 FROM EHR", "number of columns"),
    ],
)
def test_a_wrong_query_is_refused_with_the_reason(repository, aql, message):
    with pytest.raises(Refusal, match=message):
        repository.query(aql)


def test_a_huge_cross_join_is_refused():
    with pytest.raises(Refusal, match="at most 1,000,000 rows"):
        sample_repository().query("SELECT COUNT(*) FROM ELEMENT a AND ELEMENT b")


def test_an_update_is_a_later_version_and_a_deleted_composition_vanishes(repository):
    versions = "FROM EHR e CONTAINS VERSION v[LATEST_VERSION] CONTAINS COMPOSITION c"
    [[latest]] = repository.query(f"SELECT MAX(v/commit_audit/time_committed) {versions}")
    repository.update(A, blood_pressure([(99, 60)]))
    repository.delete(B)

    changed = f"SELECT v/uid/value, c/uid/value {versions} WHERE v/commit_audit/time_committed > $since"
    assert repository.query(changed, {"since": latest["value"]}) == [[f"{A}::sample.etlportal::2"] * 2]
    assert repository.query(READINGS) == [[99], [120]]


def test_the_repository_shares_no_objects_with_its_callers():
    repository, composition = Repository(), blood_pressure([(120, 80)])
    repository.commit(repository.add_ehr(), composition)
    composition["name"]["value"] = "changed"
    repository.query("SELECT c/name FROM COMPOSITION c")[0][0]["value"] = "changed"
    assert repository.query("SELECT c/name/value FROM COMPOSITION c") == [["Vital signs"]]


def test_the_sample_data_is_the_same_every_time():
    aql = "SELECT e/ehr_id/value, v FROM EHR e CONTAINS VERSION v"
    assert sample_repository(5).query(aql) == sample_repository(5).query(aql)


def test_the_sample_data_holds_the_awkward_cases():
    repository = sample_repository()
    censored = "SELECT DISTINCT x/value FROM CLUSTER CONTAINS ELEMENT x WHERE EXISTS x/value/magnitude_status"
    onsets = repository.query("SELECT x/value/value FROM EVALUATION CONTAINS ELEMENT x[at0077]")
    events = repository.query(f"SELECT c/uid/value, COUNT({EVENT}) {FROM}")

    assert repository.query(censored) == [
        [{"_type": "DV_QUANTITY", "magnitude": 5, "units": "mg/L", "magnitude_status": "<"}]
    ]
    assert {len(onset) for [onset] in onsets} == {4, 7, 25}
    assert {count for _, count in events} == {1, 2, 3}


def test_the_ehrbase_face_pages_a_result_set(server):
    aql = f"SELECT c/name/value, {SYSTOLIC}/magnitude AS s {FROM} WHERE c/uid/value >= $start"
    status, result = ehrbase(server, aql, query_parameters={"start": A}, offset=1, fetch=1)
    del result["meta"]["_created"]

    assert status == 200
    assert result == {
        "meta": {
            "_type": "RESULTSET",
            "_generator": "etlportal-sample-server",
            "fetch": 1,
            "offset": 1,
            "resultsize": 1,
        },
        "q": aql,
        "columns": [{"name": "#0", "path": "c/name/value"}, {"name": "s", "path": f"{SYSTOLIC}/magnitude"}],
        "rows": [["Vital signs", 150]],
    }
    assert server.requests == [{"q": aql, "query_parameters": {"start": A}, "offset": 1, "fetch": 1}]


@pytest.mark.parametrize(
    ("aql", "fields", "status"),
    [
        (f"{READINGS} WHERE c/name/value = :p", {"query_parameters": {"p": "x"}}, 400),
        (f"{READINGS} WHERE c/name/value = ':p TOP 1' -- :p", {}, 200),
        (f"SELECT TOP 1 c/name {FROM}", {}, 400),
        (f"SELECT SQUASH(c/name) {FROM}", {}, 400),
        (f"{READINGS} UNION ALL {READINGS}", {}, 400),
        (f"{READINGS} OFFSET 1 LIMIT 1", {}, 400),
        (f"{READINGS} WHERE systolic > 1", {}, 400),
        (f"{READINGS} WHERE c/uid/value > ''", {}, 400),
        (f"{READINGS} ORDER BY systolic", {}, 400),
        (f"{READINGS} ORDER BY c/uid/value", {}, 400),
        (f"{READINGS} ORDER BY {SYSTOLIC}", {}, 200),
        (f"SELECT c/name {FROM} ORDER BY c/name", {}, 400),
        ("SELECT v/uid FROM VERSION v WHERE v/commit_audit/time_committed/value > '2025'", {}, 400),
        (f"{READINGS} LIMIT 1", {"fetch": 1}, 422),
        (READINGS, {"offset": 1}, 422),
        (READINGS, {"fetch": -1}, 400),
        (None, {}, 400),
    ],
)
def test_the_ehrbase_face_is_strict(server, aql, fields, status):
    assert ehrbase(server, aql, **fields)[0] == status


def test_the_better_faces_take_only_colon_parameters(server):
    aql = f"{READINGS} WHERE systolic > :low"
    assert better(server, aql, query_parameters={"low": 130}, offset=1)[1]["rows"] == [[135]]
    assert native(server, aql, low=140)[1]["resultSet"] == [{"systolic": 150}]
    assert better(server, aql.replace(":", "$"), query_parameters={"low": 130})[0] == 400
    assert native(server, aql.replace(":", "$"), low=130)[0] == 400


def test_each_face_has_its_own_empty_result(server):
    aql = "SELECT x FROM EVALUATION x"
    assert ehrbase(server, aql)[1]["rows"] == []
    assert set(better(server, aql)[1]) == {"meta", "q", "columns"}
    assert native(server, aql) == (204, None)


def test_native_rows_are_objects_without_nulls(server):
    assert native(server, f"SELECT o/absent AS gone, {SYSTOLIC} {FROM} LIMIT 1")[1]["resultSet"] == [
        {"#1": {"@class": "DV_QUANTITY", "magnitude": 120, "units": "mm[Hg]"}}
    ]


def test_the_native_face_caps_a_query_without_a_limit(server, repository):
    repository.update(A, blood_pressure([(120, 80)] * 1001))
    assert len(native(server, READINGS)[1]["resultSet"]) == 1000
    assert len(native(server, f"{READINGS} LIMIT 2000")[1]["resultSet"]) == 1003


def test_unstable_order_moves_only_ties(server):
    server.faults.unstable_order = True
    aql = f"SELECT {SYSTOLIC}/magnitude, {DIASTOLIC}/magnitude {FROM} ORDER BY {SYSTOLIC}/magnitude"
    orders = {tuple(row[1] for row in ehrbase(server, aql)[1]["rows"]) for _ in range(12)}
    assert orders == {(80, 70, 85, 95), (70, 80, 85, 95)}


def test_responses_can_be_cut_short(server):
    server.faults = Faults(row_cap=3)
    assert ehrbase(server, READINGS, fetch=4)[1]["rows"] == ALL_READINGS[:3]
    server.faults = Faults(short_pages=True)
    assert {len(ehrbase(server, READINGS)[1]["rows"]) for _ in range(30)} == {1, 2, 3, 4}


def test_offsets_can_be_ignored(server):
    server.faults.ignore_offset = True
    assert ehrbase(server, READINGS, offset=2, fetch=2)[1]["rows"] == ALL_READINGS[:2]
    assert ehrbase(server, f"{READINGS} LIMIT 2 OFFSET 2")[1]["rows"] == ALL_READINGS[:2]


def test_large_pages_and_key_ranges_can_be_refused(server):
    server.faults = Faults(max_fetch=2, refuse_key_ranges=True)
    assert better(server, READINGS, fetch=3) == (
        422,
        {"message": "Fetch parameter 3 exceeds maximum fetch 2"},
    )
    assert native(server, f"{READINGS} LIMIT 3")[0] == 422
    assert ehrbase(server, f"{READINGS} WHERE c/uid/value >= '{A}'")[0] == 400
    assert ehrbase(server, f"{READINGS} WHERE e/ehr_id/value < '{A}'")[0] == 400
    assert ehrbase(server, f"{READINGS} WHERE c/uid/value = '{B}'", fetch=2)[1]["rows"] == [[135]]


def test_a_hook_can_replace_the_reply_or_change_the_data(server, repository):
    replies = {1: Reply(503, b'"busy"'), 2: Reply(200, b"0123456789", cut_off=True)}
    server.faults.before_query = lambda number, body: replies.get(number) or repository.delete(A)

    assert ehrbase(server, READINGS) == (503, "busy")
    with pytest.raises(IncompleteRead, match="5 bytes read, 5 more expected"):
        ehrbase(server, READINGS)
    assert ehrbase(server, READINGS)[1]["rows"] == [[135], [120]]
    assert server.most_at_once == 1


def test_requests_are_answered_at_the_same_time(server):
    barrier = threading.Barrier(3, timeout=10)

    def wait_for_the_others(number, body):
        barrier.wait()

    server.faults.before_query = wait_for_the_others
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda _: ehrbase(server, READINGS)[1]["rows"], range(3)))
    assert (results, server.most_at_once) == ([ALL_READINGS] * 3, 3)


def test_a_login_needs_the_password_or_a_live_token(repository):
    with SampleServer(repository, login=Login("analyst", "right")) as server:
        issued = token(server, "password", username="analyst", password="right")[1]
        refreshed = token(server, "refresh_token", refresh_token=issued["refresh_token"])[1]
        service = token(server, "client_credentials")[1]
        basic = [f"Basic {b64encode(pair).decode()}" for pair in (b"analyst:right", b"analyst:wrong")]
        proofs = ["", *basic, *(f"Bearer {reply['access_token']}" for reply in (issued, refreshed, service))]

        assert [ehrbase(server, READINGS, proof)[0] for proof in proofs] == [401, 200, 401, 200, 200, 200]
        server.revoke_tokens()
        assert [ehrbase(server, READINGS, proof)[0] for proof in proofs] == [401, 200, 401, 401, 401, 401]

        denials = [
            token(server, "refresh_token", refresh_token=issued["refresh_token"]),
            token(server, "password", username="analyst", password="wrong"),
            token(server, "client_credentials", client_secret="wrong"),
            token(server, "implicit"),
        ]
        assert [(status, body["error"]) for status, body in denials] == [
            (400, "invalid_grant"),
            (401, "invalid_grant"),
            (401, "invalid_client"),
            (400, "unsupported_grant_type"),
        ]
        assert server.grants == ["password", "refresh_token", "client_credentials"]


def test_a_token_expires(repository):
    with SampleServer(repository, login=Login("analyst", "right", token_seconds=0)) as server:
        issued = token(server, "client_credentials")[1]
        assert ehrbase(server, READINGS, f"Bearer {issued['access_token']}")[0] == 401


def test_a_wrong_address_or_body_is_refused(server):
    assert post(f"{server.native_url}/query", "[")[0] == 400
    with connect(server.url) as connection:
        connection.request("GET", "/rest/v1/form")
        assert connection.getresponse().status == 404


def test_the_server_calls_itself_a_sample_and_hangs_up_when_it_stops(repository):
    server = SampleServer(repository)
    with connect(server.url) as connection:
        with server:
            for _ in range(2):
                connection.request("GET", "/")
                response = connection.getresponse()
                assert (response.headers["Server"], response.read()) == (
                    "etlportal-sample-server",
                    b"This is etlportal's sample server. All of its data is synthetic.\n",
                )
        assert connection.sock.recv(1) == b""

"""Logins, retries and bad answers. Whatever goes wrong, the table keeps its old rows."""

import json
import socket
import threading
import time

import pytest

from etlportal.demo.sample_server import Login, Reply, SampleServer, blood_pressure
from tests.harness import FROM_PRESSURES, SYSTOLIC, counts

JOB = {"query": f"SELECT {SYSTOLIC} AS n {FROM_PRESSURES}", "mapping": [{"column": "n", "type": "INTEGER"}]}
ALL = list(range(100, 130))


@pytest.fixture
def loaded(portal, sqlite):
    patient = portal.server.repository.add_ehr()
    for systolic in ALL:
        portal.server.repository.commit(patient, blood_pressure([(systolic, 80)]))
    portal.source |= {"page_size": 5, "readers": 1, "retries": 2}
    portal.define(sqlite, JOB)
    assert counts(portal.step()) == ("succeeded", 30, 30, 0)
    portal.requests_in_a_run = len(portal.server.requests)
    return portal


def from_request(portal, number, reply, times=1000):
    first = len(portal.server.requests) + number
    portal.server.faults.before_query = lambda n, _: reply if first <= n < first + times else None


@pytest.mark.parametrize(
    ("reply", "words", "tries"),
    [
        (Reply(500, b'{"message": "planted"}'), "answered 500 Internal Server Error. Gave up after 3 tries", 3),
        (Reply(502, b"<html>planted</html>"), "answered 502 Bad Gateway", 3),
        (Reply(200, b'{"rows": [["planted", 1], [', cut_off=True), "broke off the connection", 3),
        (Reply(200, b'{"rows": [["planted", "x"], ["pla'), "cut off or invalid", 3),
        (Reply(200, b""), "cut off or invalid", 3),
        (Reply(200, b"\n<!DOCTYPE html><p>planted"), "an HTML page instead of JSON", 1),
        (Reply(200, b'{"message": "planted"}'), "not an AQL result", 1),
        (Reply(200, b'{"meta": {"a": 1}, "error": "planted"}'), "not an AQL result", 1),
        (Reply(200, b'{"rows": [["planted"]]}'), "do not match the query", 1),
        (Reply(200, b'{"rows": [[' + b"[" * 100_000), "nested too deeply", 1),
        (Reply(400, b'{"message": "planted"}'), "answered 400 Bad Request. It refused the query", 1),
        (Reply(401, b"planted"), "answered 401 Unauthorized. It did not accept the login", 1),
        (Reply(403), "lacks permission", 1),
        (Reply(302, headers={"Location": "/planted"}), "Redirects are not followed", 1),
        (Reply(429, headers={"Retry-After": "3600"}), "asks for a pause of 3600 seconds", 1),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_last_page_fails_the_step_with_its_cause(loaded, sqlite, reply, words, tries):
    from_request(loaded, loaded.requests_in_a_run, reply)
    step = loaded.step()
    assert (step["status"], step["rows_loaded"]) == ("failed", 0)
    assert words in step["error"]
    assert "planted" not in json.dumps(step)
    assert len(loaded.server.requests) == 2 * loaded.requests_in_a_run - 1 + tries
    assert sqlite.column() == ALL


def test_the_servers_own_words_are_kept_for_those_who_may_see_data(loaded):
    from_request(loaded, 1, Reply(400, b'{"message": "No such path"}'))
    loaded.step()
    assert loaded.details() == [{"step": "job", "server_text": '{"message": "No such path"}'}]


@pytest.mark.parametrize("reply", [Reply(503), Reply(408), Reply(200, b'{"rows": [[1, 2]]}', cut_off=True)])
def test_a_passing_fault_is_retried(loaded, sqlite, reply):
    from_request(loaded, 6, reply, times=2)
    assert counts(loaded.step()) == ("succeeded", 30, 30, 0)
    assert sqlite.column() == ALL


def test_retry_after_is_waited_for(loaded):
    times = []

    def busy_once(*_):
        times.append(time.monotonic())
        return Reply(429, headers={"Retry-After": "1"}) if len(times) == 1 else None

    loaded.server.faults.before_query = busy_once
    assert loaded.step()["status"] == "succeeded"
    assert times[1] - times[0] >= 1


@pytest.mark.parametrize("head", [b"", b"HTTP/1.1 200 OK\r\nContent-Length: 9999\r\n\r\n"], ids=["silent", "trickle"])
def test_a_slow_answer_times_out(portal, sqlite, head):
    done = threading.Event()

    def answer_slowly(listener):
        with listener.accept()[0] as client:
            client.sendall(head)
            while not done.wait(0.05):
                try:
                    client.sendall(b" " if head else b"")
                except OSError:
                    return

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=answer_slowly, args=[listener], daemon=True).start()
        portal.source |= {"url": f"http://127.0.0.1:{listener.getsockname()[1]}", "timeout_seconds": 0.3, "retries": 0}
        portal.define(sqlite, JOB)
        assert "timed out: no full answer within 0.3 seconds" in portal.step()["error"]
        done.set()


def test_tls_to_a_server_without_it_is_named(portal, sqlite):
    portal.source["url"] = portal.source["url"].replace("http:", "https:")
    portal.define(sqlite, JOB)
    assert "could not be reached over TLS" in portal.step()["error"]


def test_a_wrong_base_url_is_named(portal, sqlite):
    portal.source["url"] = portal.server.url + "/elsewhere"
    portal.define(sqlite, JOB)
    assert "404 Not Found. Check the connection's url." in portal.step()["error"]


@pytest.fixture
def guarded(loaded):
    login = Login("etl", "pässword", client_id="portal", client_secret="s3cret&", token_seconds=1)
    with SampleServer(loaded.server.repository, login=login) as server:
        loaded.server = server
        loaded.source["url"] = server.ehrbase_url
        server.client = {
            "auth": "oauth2",
            "token_url": server.token_url,
            "client_id": "portal",
            "client_secret": "s3cret&",
        }
        yield loaded


USER = {"username": "etl", "password": "pässword"}


@pytest.mark.parametrize(("grant", "user"), [(None, USER), ("password", USER), ("client_credentials", {})])
def test_logs_in(guarded, sqlite, grant, user):
    guarded.source |= user | (guarded.server.client if grant else {"auth": "basic"})
    guarded.define(sqlite, JOB)
    assert counts(guarded.step()) == ("succeeded", 30, 30, 0)
    assert set(guarded.server.grants) == ({grant} if grant else set())


@pytest.mark.parametrize("how", ["expires", "is revoked"])
def test_a_token_is_renewed_during_the_run(guarded, sqlite, how):
    server = guarded.server
    guarded.source |= USER | server.client
    guarded.define(sqlite, JOB)
    end_token = server.revoke_tokens if how == "is revoked" else lambda: time.sleep(1.1)
    server.faults.before_query = lambda number, _: end_token() if number == 5 else None
    assert counts(guarded.step()) == ("succeeded", 30, 30, 0)
    assert len(server.grants) >= 2


@pytest.mark.parametrize(("oauth", "words"), [(False, "401 Unauthorized"), (True, "gave no token (invalid_grant)")])
def test_a_wrong_password_fails_without_showing_it(guarded, sqlite, oauth, words):
    guarded.source |= {"username": "etl", "password": "planted"} | (guarded.server.client if oauth else {})
    guarded.define(sqlite, JOB)
    step = guarded.step()
    assert words in step["error"]
    assert "planted" not in json.dumps([step, guarded.details()])
    assert sqlite.column() == ALL

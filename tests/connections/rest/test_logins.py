import logging
from urllib.parse import parse_qs

import pytest

from connections.connectors.base.errors import StepError
from connections.connectors.rest.options import RestConnection
from connections.diagnosis import connection_test
from tests.connections.rest.api import Reply
from tests.connections.rest.driving import read

SECRET = "s3/cr+et"
IN_QUERY = {"api_key": SECRET, "api_key_in": "query", "api_key_name": "key"}
LOGINS = [{"username": "etl", "password": SECRET}, {"token": SECRET}, {"api_key": SECRET}, IN_QUERY]


@pytest.mark.parametrize(
    ("login", "carried"),
    [
        ({}, {}),
        (LOGINS[0], {"Authorization": "Basic ZXRsOnMzL2NyK2V0"}),
        ({"token": SECRET}, {"Authorization": f"Bearer {SECRET}"}),
        ({"api_key": SECRET}, {"X-API-Key": SECRET}),
        (IN_QUERY, {"key": SECRET}),
    ],
)
def test_every_page_carries_the_login(api, login, carried):
    api.gives(Reply(200, [{"n": 1}], {"Link": "<?key=old>; rel=next" if login is IN_QUERY else "<?>; rel=next"}), [])
    read(api, paging="link", connection=login)
    for call in api.calls:
        headers = {name: call.headers[name] for name in ("Authorization", "X-API-Key") if name in call.headers}
        assert headers | call.query == carried
        assert call.target.count("key=") <= 1
    assert len(api.calls) == 2


def test_an_oauth2_token_is_renewed_when_it_is_refused(api, elsewhere):
    elsewhere.answer = lambda call: {"access_token": f"t{len(elsewhere.calls)}"}
    api.answer = lambda call: [{"n": 1}] if call.headers["Authorization"] == "Bearer t2" else Reply(401)
    login = {"token_url": elsewhere.url, "client_id": "etl", "client_secret": SECRET}
    assert read(api, connection=login) == ["1"]
    assert parse_qs(elsewhere.calls[0].body.decode())["client_secret"] == [SECRET]


@pytest.mark.parametrize("login", LOGINS)
@pytest.mark.parametrize("status", [200, 307])
def test_a_link_or_redirect_to_another_server_is_not_followed(api, elsewhere, login, status):
    api.gives(Reply(status, [], {"Link": f"<{elsewhere.url}>; rel=next", "Location": elsewhere.url}))
    with pytest.raises(StepError, match="not followed"):
        read(api, paging="link", connection=login)
    assert elsewhere.calls == []


@pytest.mark.parametrize("login", LOGINS)
def test_a_secret_that_the_server_echoes_is_kept_nowhere(api, login, caplog):
    caplog.set_level(logging.DEBUG)
    api.answer = lambda call: Reply(401, f"{call.target} {call.headers}".encode())
    with pytest.raises(StepError, match="did not accept the login") as raised:
        read(api, connection=login)
    said = f"{raised.value} {raised.value.detail} {caplog.text}"
    assert said.count("[secret]") == 1
    assert "s3" not in said


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"auth": "bearer"}, "token: This is required with auth: bearer."),
        ({"auth": "api_key", "token": "a"}, "api_key: This is required with auth: api_key."),
        ({"token": "a\r\nb: c"}, "token: This must be one line of ASCII characters."),
        ({"api_key": "a", "api_key_name": "a b"}, "api_key_name: Expected the name of a header, such as X-API-Key."),
    ],
)
def test_what_a_login_lacks_is_named(api, options, problem):
    assert list(map(str, RestConnection.parse(api.connection(**options)).problems())) == [problem]


@pytest.mark.parametrize(
    ("test_path", "reply", "failed", "words"),
    [
        ("/me", {}, None, "answered 200 OK."),
        ("", Reply(404), None, "neither the path nor the login is proven"),
        ("", Reply(301, headers={"Location": "/v1/"}), None, "neither the path nor the login is proven"),
        ("", Reply(302, headers={"Location": "/login"}), "address", "Redirects are not followed"),
        ("", Reply(401), "login", "did not accept the login"),
        ("/me", Reply(403), "permission", "lacks permission"),
        ("/me", Reply(404), "address", "answered 404"),
        ("/me", b"<html>", "address", "did not answer with JSON"),
    ],
)
def test_a_connection_test_only_gets_and_says_what_it_proved(api, saved, test_path, reply, failed, words):
    api.gives(reply)
    found = connection_test(connection=saved(api.connection(test_path=test_path, token=SECRET)))
    assert (found.failed, words in found.message) == (failed, True)
    assert [(each.method, each.path, each.headers["Authorization"]) for each in api.calls] == [
        ("GET", f"/v1{test_path}", f"Bearer {SECRET}")
    ]

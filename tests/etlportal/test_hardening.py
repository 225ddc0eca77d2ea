"""The real server, as it is deployed."""

import http.client
import json
import re
import socket
import subprocess
import sys

import pytest
import requests
from playwright.sync_api import expect, sync_playwright

from tests.etlportal.test_login import PASSWORD, code_of
from tests.harness import wait_until

LIMIT = 10 * 2**20


def serve(process):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    process.start("web", "--port", port)

    def answers():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    wait_until(answers)
    return f"http://127.0.0.1:{port}"


def test_the_deployment_check_is_clean_behind_tls(process):
    process.environment["ETLPORTAL_PUBLIC_URL"] = "https://etl.example.org"
    result = process.command("check", "--deploy", "--fail-level", "WARNING")
    assert (result.code, result.err, result.out) == (0, "", "System check identified no issues (0 silenced).\n")


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("ETLPORTAL_PUBLIC_URL", "etl.example.org", "must be an address"),
        ("ETLPORTAL_PUBLIC_URL", "https://example.org/etl", "cannot have a path"),
        ("ETLPORTAL_OIDC_ISSUER", "http://id.example.org", "must begin with https://"),
        ("ETLPORTAL_OIDC_ISSUER", "https://id.example.org", "needs ETLPORTAL_OIDC_CLIENT_ID"),
        ("ETLPORTAL_WORKER_SLOTS", "four", "must be a whole number of at least 1."),
    ],
)
def test_a_wrong_setting_is_named(process, name, value, message):
    process.environment[name] = value
    assert process.command("check").err.startswith(f"{name} {message}")


def test_behind_tls_only_the_health_check_answers_in_the_clear(process):
    process.environment["ETLPORTAL_PUBLIC_URL"] = "https://etl.example.org/"
    site = serve(process)

    def get(path, **headers):
        return requests.get(site + path, headers=headers, allow_redirects=False)

    assert get("/healthz").status_code == 200
    assert get("/accounts/login/").headers["Location"] == "https://etl.example.org/accounts/login/"
    page = get("/accounts/login/", **{"Host": "etl.example.org", "X-Forwarded-Proto": "https"})
    assert "Secure" in page.headers["Set-Cookie"]
    assert page.headers["Strict-Transport-Security"].startswith("max-age=31536000")
    assert get("/accounts/login/", **{"Host": "other.example.org", "X-Forwarded-Proto": "https"}).status_code == 400


def test_failed_logins_are_counted_across_processes(process):
    def attempt(site):
        form = {"login": "ana", "password": "wrong", "csrfmiddlewaretoken": "t" * 32}
        return "Too many failed" in requests.post(f"{site}/accounts/login/", form, cookies={"csrftoken": "t" * 32}).text

    sites = [serve(process), serve(process)]
    assert [attempt(site) for site in sites * 3] == [False] * 5 + [True]


def test_a_large_body_is_refused_before_it_is_sent(process):
    site = serve(process)

    def announce(path, *header):
        connection = http.client.HTTPConnection(site.removeprefix("http://"), timeout=20)
        connection.putrequest("POST", path)
        connection.putheader(*header)
        connection.endheaders()
        response = connection.getresponse()
        return response.status, response.read().decode()

    message = "The request's body is larger than the limit of 10 MB."
    for path in ("/accounts/login/", "/admin/", "/healthz", "/static/admin/css/base.css", "/nowhere"):
        assert announce(path, "Content-Length", LIMIT + 1) == (413, message)
    assert announce("/api/v1/x/", "Content-Length", LIMIT + 1) == (413, json.dumps({"detail": message}))
    status, text = announce("/api/v1/x/", "Transfer-Encoding", "chunked")
    assert (status, "Content-Length" in json.loads(text)["detail"]) == (413, True)
    assert requests.post(f"{site}/api/v1/x/", b"x" * (LIMIT + 1)).json() == {"detail": message}
    assert announce("/nowhere", "Content-Length", LIMIT)[0] == 404


def test_the_pages_work_within_the_content_policy(process, chromium):
    process.environment["DJANGO_SUPERUSER_PASSWORD"] = PASSWORD
    assert process.command("createsuperuser", "--noinput", "--username", "ana", "--email", "").code == 0
    site = serve(process)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        complaints = []
        page.on("console", lambda message: complaints.append((message.type, page.url, message.text)))
        policy = page.goto(f"{site}/accounts/login/").headers["content-security-policy"]
        assert "default-src 'self'" in policy
        assert not re.search(r"unsafe|http|\*", policy)
        page.get_by_label("Username").fill("ana")
        page.get_by_label("Password").fill(PASSWORD)
        page.get_by_role("button", name="Log in").click()
        for path in ("auth/user/", "auth/user/1/change/", "jobs/job/", "jobs/job/add/", "executions/plan/add/"):
            assert page.goto(f"{site}/admin/{path}").ok
        page.get_by_role("link", name="Change password").click()
        page.get_by_role("link", name="Two-factor").click()
        page.get_by_role("link", name="Activate").click()
        page.get_by_label("Password").fill(PASSWORD)
        page.get_by_role("button", name="Confirm").click()
        page.get_by_label("Authenticator code").fill(code_of(page.get_by_label("Authenticator secret").input_value()))
        page.get_by_role("button", name="Activate").click()
        expect(page.get_by_label("Unused codes")).to_be_visible()
        page.goto(f"{site}/admin/")
        page.get_by_role("button", name="Log out").click()
        expect(page.get_by_label("Username")).to_be_visible()
    assert [each for each in complaints if each[0] in ("error", "warning")] == []


def test_commands_start_without_the_libraries_of_the_login(process):
    command = [sys.executable, "-X", "importtime", "-m", "etlportal", "export", "x"]
    imports = subprocess.run(command, env=process.environment, capture_output=True, text=True).stderr
    assert 'There is no project "x"' in imports
    assert re.findall(r"\| +(requests|jwt|qrcode|fido2)$", imports, re.MULTILINE) == []

"""One cast for all tests of access: a project with one of everything, its three roles, and an outsider."""

import json
from types import SimpleNamespace

import pytest
from django.contrib.auth.models import User
from django.test import Client

from projects.members import group_role_set, member_set
from projects.models import Project, Role
from projects.tokens import token_create

# Every name in the project "ward" has this in it, and nothing in the outsider's project does.
MARK = "wardonly"


class Api:
    def __init__(self, token, slug="ward"):
        self.token = token
        self.base = f"/api/v1/projects/{slug}/"
        self.client = Client(headers={"Authorization": f"Bearer {token}"})

    def __call__(self, method, path, body=None, status=None, **options):
        data = body if isinstance(body, str | bytes) else "" if body is None else json.dumps(body)
        url = path if path.startswith(("/", "http")) else self.base + path
        response = self.client.generic(method, url, data, **{"content_type": "application/json", **options})
        assert response.status_code == status if status else response.status_code < 300, response.text
        return response.json() if "json" in response.get("Content-Type", "") and response.content else response.text

    def all(self, path):
        return self("GET", path)["results"]


def join(project, name, role):
    user = User.objects.create_user(name)
    member_set(project=project, user=user, role=role, actor="set-up")
    browser = Client()
    browser.force_login(user)
    token = token_create(project=project, user=user, role=role, actor="set-up", name=name)[1]
    return SimpleNamespace(user=user, browser=browser, api=Api(token, project.slug))


@pytest.fixture
def cast(portal, sqlite, mailbox):
    portal.source |= {"name": f"{MARK}-cdr", "username": "etl", "password": "planted-password"}
    job = portal.job({"n": "INTEGER"}, [[1], ["planted-cell"]], {"error_limit": 1, "values": {"id": "planted-value"}})
    job |= {
        "statistics": {},
        "name": f"{MARK}-job",
        "source": f"{MARK}-cdr",
        "query": job["query"] + " WHERE c/id = $id",
    }
    file = portal.project_file(sqlite, job, schedule={"cron": "0 30 3 * * ?"}, notify=[f"{MARK}@example.org"])
    file["templates"] = [{"name": f"{MARK}-template", "query": "SELECT c FROM COMPOSITION c"}]
    test = {"name": "test", "input": [{"n": "planted-input"}]}
    file["chains"] = [{"name": f"{MARK}-chain", "inputs": ["n"], "outputs": ["n"], "tests": [test]}]
    file["project"]["name"] = f"{MARK} project"
    assert portal.apply(file).code == 0
    assert portal.run()["status"] == "completed_with_errors"
    ward = Project.objects.get()
    group_role_set(project=ward, group=f"{MARK}-group", role=Role.VIEWER, actor="set-up")

    portal.source = portal.source | {"name": "cdr"}
    portal.define(sqlite, {"query": "SELECT c/n AS n FROM COMPOSITION c"}, slug="other")
    people = {role.value: join(ward, f"{MARK}-{role}", role) for role in Role}
    outsider = join(Project.objects.get(slug="other"), "outsider", Role.ADMIN)
    ids = {name: getattr(ward, f"{name}s").first().pk for name in ("job", "plan", "execution")}
    cdr = ward.connections.get(type="openehr").pk
    return SimpleNamespace(ward=ward, file=file, outsider=outsider, cdr=cdr, **people, **ids)

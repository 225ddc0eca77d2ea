"""Databases as sources and as targets, in the portal's lists, forms and defaults."""

import pytest

from projects.models import Project, Role
from tests.pages import Form
from tests.projects.conftest import join

SERVER = {"type": "postgresql", "url": "jdbc:postgresql://127.0.0.1/never_contacted", "username": "etl"}


def define(portal, *names, jobs=()):
    known = {"cdr": portal.source, "file": {"type": "sqlite"}, "archive": SERVER | {"read_only": True}}
    connections = [known.get(name, SERVER) | {"name": name} for name in names]
    jobs = [{"name": "job", "source": s, "target": t, "table": "t", "query": "SELECT 1 AS n"} for s, t in jobs]
    result = portal.apply({"format": 1, "project": {"slug": "ward"}, "connections": connections, "jobs": jobs})
    assert result.code == 0, result.err
    return Project.objects.get()


@pytest.mark.parametrize(
    ("names", "jobs", "chosen"),
    [
        (["cdr", "dwh"], [], ("cdr", "dwh")),
        (["his", "file"], [], ("his", "file")),
        (["his"], [], ("his", "")),
        (["dwh", "archive"], [], ("archive", "dwh")),
        (["his", "dwh"], [], ("", "")),
        (["his", "dwh"], [("his", "dwh")], ("his", "dwh")),
        (["cdr", "his", "dwh"], [("his", "dwh")], ("", "dwh")),
    ],
)
def test_a_new_job_has_the_connections_that_are_beyond_doubt(portal, admin_client, names, jobs, chosen):
    define(portal, *names, jobs=jobs)
    fields = Form(admin_client, "/projects/ward/jobs/new/").fields
    assert (fields["source"], fields["target"]) == chosen


def test_a_starter_takes_the_source_that_speaks_its_language(portal, admin_client):
    define(portal, "cdr", "his", "dwh", jobs=[("his", "dwh")])
    assert Form(admin_client, "/projects/ward/jobs/new/?template=Blood+pressure").fields["source"] == "cdr"


@pytest.mark.parametrize(
    ("names", "asked"),
    [
        (["file"], ["Add source connection", "Create job"]),
        (["his"], ["Add target connection", "Create job"]),
        (["archive"], ["Add target connection"]),
        (["cdr"], ["Add target connection"]),
        (["dwh", "cdr"], ["Create job"]),
        (["his", "dwh"], ["Create job"]),
    ],
)
def test_one_database_ticks_off_one_step_of_the_guide(portal, admin_client, names, asked):
    define(portal, *names)
    text = admin_client.get("/projects/ward/").text
    assert [each for each in ("Add source connection", "Add target connection", "Create job") if each in text] == asked


def test_each_kind_is_offered_once_and_a_database_is_in_both_lists(portal, admin_client):
    define(portal, "cdr", "file")
    assert admin_client.get("/projects/ward/connections/new/").text.count("/connections/new/postgresql/") == 1
    lists = [admin_client.get(f"/projects/ward/connections/?tab={tab}") for tab in ("source", "target")]
    assert [[row.name for row in each.context["rows"]] for each in lists] == [["cdr", "file"], ["file"]]


def test_a_database_that_is_added_as_a_source_is_read_only_and_offered_as_no_target(portal, admin_client):
    define(portal, "archive", "dwh")
    forms = [
        Form(admin_client, f"/projects/ward/connections/new/postgresql/?for={use}") for use in ("source", "target")
    ]
    assert ["read_only" in form.fields for form in forms] == [True, False]
    listed = admin_client.get("/projects/ward/connections/?tab=target").context["rows"]
    in_editor = admin_client.get("/projects/ward/jobs/new/").context["targets"]
    in_admin = admin_client.get("/admin/autocomplete/?app_label=jobs&model_name=job&field_name=target").json()
    assert ([row.name for row in listed], in_editor, len(in_admin["results"])) == (["dwh"], {"dwh": "table"}, 1)


def test_only_an_admin_allows_procedures(portal, postgres, admin_client):
    portal.define(postgres, {"query": "SELECT c/n AS n FROM COMPOSITION c"})
    connection = Project.objects.get().connections.get(name="warehouse")
    page = f"/projects/ward/connections/{connection.pk}/edit/?for=target"

    def is_allowed():
        connection.refresh_from_db()
        return connection.definition().allow_procedures

    analyst = join(connection.project, "analyst", Role.ANALYST)
    assert analyst.browser.post(page, Form(admin_client, page).fields | {"allow_procedures": "on"}).status_code == 403
    analyst.api("PATCH", f"connections/{connection.pk}/", {"allow_procedures": True}, 403)
    assert not is_allowed()
    assert Form(admin_client, page).click(allow_procedures="on").response.url.endswith("?tab=target")
    in_admin = f"/admin/connections/connection/{connection.pk}/change/"
    assert (Form(admin_client, in_admin).click().is_saved, is_allowed()) == (True, True)
    assert (Form(admin_client, in_admin).click(allow_procedures=None).is_saved, is_allowed()) == (True, False)

"""A job's key, indexes and comments, through each face."""

from dataclasses import replace

import pytest
import yaml

from connections.connectors import registry
from jobs.models import Job
from projects.models import Project, Role
from tests.pages import Form
from tests.projects.conftest import join

JOB = {
    "source": "warehouse",
    "query": "SELECT * FROM visits",
    "key": ['ward, "bed"', "id"],
    "keep_latest_by": "seen",
    "mapping": [
        {"column": "id", "type": "INTEGER", "comment": " <b>The patient's</b> number "},
        {"column": 'ward, "bed"', "from": "ward"},
        {"column": "seen", "type": "TIMESTAMP", "index": True},
    ],
    "parameter_sets": [{"name": "some", "action": "MERGE"}, {"name": "whole", "action": "REPLACE"}],
}


@pytest.fixture
def job(portal, sqlite):
    assert portal.apply(portal.project_file(sqlite, JOB) | {"plans": []}).code == 0
    return Job.objects.get()


@pytest.fixture
def editor(job, admin_client):
    return Form(admin_client, f"/projects/ward/jobs/{job.pk}/edit/")


@pytest.fixture
def admin_form(job, admin_client):
    return Form(admin_client, f"/admin/jobs/job/{job.pk}/change/")


def stored():
    written = Job.objects.get().definition().dump()
    return {name: written.get(name) for name in JOB}


def test_nothing_is_lost_on_the_way_through_any_face(job, editor, admin_form, portal):
    api = join(Project.objects.get(), "analyst", Role.ANALYST).api
    assert editor.fields["key"] == admin_form.fields["key"] == '"ward, ""bed""", id'
    assert editor.click("go:mapping").click("go:parameter_sets").click("save").is_saved
    assert admin_form.click().is_saved
    api("PUT", f"jobs/{job.pk}/", api("GET", f"jobs/{job.pk}/"))
    assert portal.apply(yaml.safe_load(portal.command("export", "ward").out)).code == 0
    assert (stored(), Job.objects.get().version) == (JOB, 1)


def test_the_editor_and_the_admin_change_them(job, editor, admin_client):
    typed = {"mapping__0__index": "on", "mapping__2__index": None, "mapping__1__comment": "Where"}
    assert editor.click("save", key=" id ,", keep_latest_by="", **typed).is_saved
    assert (stored()["key"], stored()["keep_latest_by"]) == (["id"], None)
    assert [(each.index, each.comment[:5]) for each in job.mapping.all()] == [
        (True, " <b>T"),
        (False, "Where"),
        (False, ""),
    ]
    form = Form(admin_client, f"/admin/jobs/job/{job.pk}/change/")
    assert form.click(key="", **{f"parameter_sets-{n}-action": "KEEP" for n in (0, 1)}).is_saved
    assert Job.objects.get().key == []


@pytest.mark.parametrize(
    ("field", "typed", "message"),
    [
        ("key", "", "The action MERGE needs a key: the columns that tell rows apart."),
        ("key", "idd", 'The mapping has no column "idd". Did you mean "id"?'),
        ("key", "id, id", "A column is named twice."),
        ("keep_latest_by", "id", "This must be a column outside the key."),
        ("keep_latest_by", "sen", 'The mapping has no column "sen". Did you mean "seen"?'),
    ],
)
def test_a_mistake_is_shown_at_its_field(editor, admin_form, field, typed, message):
    editor.click("save", **{field: typed})
    assert (editor.fields["step"], editor.fields[field], editor.problems) == ("parameter_sets", typed, [message])
    assert 'class="problem"' in editor.text.partition(f'name="{field}"')[2].partition("</div>")[0]
    admin_form.click(**{field: typed})
    assert (admin_form.response.context["adminform"].form.errors, admin_form.fields[field]) == (
        {field: [message]},
        typed,
    )
    assert stored() == JOB


def test_an_index_that_cannot_be_is_marked_in_its_row(editor):
    editor.click("save", mapping__1__type="JSON", mapping__1__index="on")
    [problem] = editor.response.context["problems"]
    assert (editor.fields["step"], problem.location) == ("mapping", ("mapping", 1, "index"))


def test_the_jobs_page_shows_them(job, admin_client):
    text = admin_client.get(f"/projects/ward/jobs/{job.pk}/").text
    shown = ["ward, &quot;bed&quot;, id</dd>", "<dd>seen</dd>", "Indexed.", "&lt;b&gt;The patient", 'highlight="SQL"']
    assert [each for each in shown if each not in text] == []


def test_the_tables_sql_is_made_with_the_key_and_the_indexes(job, editor, monkeypatch):
    """Some databases give indexed text another type."""
    given = []
    monkeypatch.setattr(job.target.kind.target_class, "creation", lambda _, columns, action: given.extend(columns))
    editor.click("go:mapping")
    assert [(each.in_key, each.indexed) for each in given] == [(True, False), (True, False), (False, True)]


def test_a_missing_driver_is_named_and_the_work_goes_on(editor, monkeypatch):
    kind = replace(registry.kind_named("sqlite"), driver="not_installed", extra="lite")
    monkeypatch.setitem(registry._BUILT_IN, "sqlite", kind)
    assert "etlportal[lite]" in editor.click("go:mapping").text
    assert "etlportal[lite]" in editor.click("run").problems[0]
    assert editor.click("save").is_saved

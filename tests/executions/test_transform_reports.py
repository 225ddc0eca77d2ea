import re

from executions.models import LogLine, StepRun
from projects.models import Project, Role
from tests.projects.conftest import join

TRANSFORMS = [
    {"kind": "filter", "where": "n <> 1"},
    {"kind": "derive", "column": "twice", "expression": "n * 2"},
    {"kind": "check", "rule": "n < 4000", "message": "High", "level": "warning"},
]


def test_every_face_tells_what_the_transforms_did(portal, sqlite):
    rows = [[1], [2], [4321], ["unfit"]]
    portal.define(sqlite, portal.job({"n": "INTEGER"}, rows, {"error_limit": 1}, transforms=TRANSFORMS))
    debugged = portal.command("run", "ward", "plan", "--debug").out
    assert "4 read, 2 would be loaded, 1 rejected, 1 filtered" in debugged
    assert "2 would be loaded" in LogLine.objects.latest("pk").message
    assert re.search(r"Transform 1 \(filter\): 3 in, 2 out, [\d.]+ s", debugged)
    execution = portal.run()
    told = [(each["kind"], each["rows_in"], each["rows_out"]) for each in execution["steps"][0]["transforms"]]
    assert told == [("filter", 3, 2), ("derive", 2, 2), ("check", 2, 2)]

    viewer, admin = (join(Project.objects.get(), role, role) for role in (Role.VIEWER, Role.ADMIN))
    path = f"executions/{execution['id']}/"
    assert [row["values"] for row in admin.api.all(f"{path}flagged/")] == [{"n": "4321", "twice": "8642"}]
    assert admin.api.all(f"{path}messages/") == []
    viewer.api("GET", f"{path}flagged/", status=403)
    reports = [each.browser.get(f"/projects/ward/{path}").text for each in (viewer, admin)]
    assert [("3 transforms" in text, "flagged rows" in text) for text in reports] == [(True, False), (True, True)]
    assert "Transform 2 (derive)" in admin.browser.get(f"/admin/executions/execution/{execution['id']}/change/").text
    step = StepRun.objects.get(execution=execution["id"]).pk
    for page in (f"/projects/ward/{path}steps/0/rejects/", f"/admin/executions/execution/steps/{step}/details/"):
        shown = [admin.browser.get(page + query).text for query in ("", "?flagged=1")]
        assert [(">unfit<" in text, ">8642<" in text) for text in shown] == [(True, False), (False, True)]

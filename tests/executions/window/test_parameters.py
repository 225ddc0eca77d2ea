from urllib.parse import urlsplit

import pytest

from executions.models import Execution
from projects.models import Role
from tests.projects.conftest import join

UP_TO = [{"kind": "filter", "where": "kg <= $most"}]


def define(ward, values=None, **declared):
    parameters = [{"name": "most", "type": "INTEGER", **declared}]
    sets = [{"name": "default", "values": values or {}}]
    ward.define(ward.job(transforms=UP_TO, parameters=parameters, parameter_sets=sets))


@pytest.mark.parametrize(
    ("declared", "typed", "bound", "wrong"),
    [
        ("STRING", "007", "007", None),
        ("INTEGER", " 007", "7", "7.5"),
        ("DECIMAL", "7.50", "7.5", "7,5"),
        ("BOOLEAN", "TRUE", "true", "1"),
        ("DATE", "2027-02-28", "2027-02-28", "2027-02-30"),
        ("TIMESTAMP", "2027-02-28 06:00", "2027-02-28 06:00:00+01", "soon"),
    ],
)
def test_a_value_is_checked_and_bound_as_its_type(ward, declared, typed, bound, wrong):
    derive = {"kind": "derive", "column": "given", "expression": "CAST($value AS VARCHAR)"}
    ward.define(ward.job(transforms=[derive], parameters=[{"name": "value", "type": declared}]))
    assert "needs a value for value" in ward.refusal()
    assert wrong is None or "The parameter value must be" in ward.refusal(f"--param=value={wrong}")
    ward.run(f"--param=value={typed}")
    assert set(ward.warehouse.column("given", "job")) == {bound}


def test_a_list_of_choices(ward):
    define(ward, {"most": 75}, choices=[75, 100])
    assert "must be one of its choices" in str(ward.post("run", {"parameters": {"most": 500}}, status=400))
    window = ward.window()
    assert '<option value="100">' in window.text
    assert window.click("run", parameters__0__text="100").is_saved
    assert ward.ids() == [1, 3]


def test_choices_from_a_lookup(ward):
    ward.define()
    ward.run()
    ward.warehouse.sql("CREATE TABLE limits AS SELECT 75 AS kg, 'Light' AS label UNION SELECT 500, 'Any'")
    define(ward, lookup={"query": "SELECT kg, label FROM limits", "asks": "target"})
    assert '<option value="75">75: Light</option>' in ward.window().text
    assert "one of the values that its lookup gives" in ward.run("--param=most=100", code=1)["steps"][0]["error"]
    ward.run("--param=most=75")
    assert ward.ids() == [1]


def test_a_lookup_asks_the_folder_also_where_an_upload_is_read_instead(ward, tmp_path):
    ward.site.put("limits.csv", "kg\n75\n")
    (path := tmp_path / "late.csv").write_text("id,who,kg\n9,x,1\n")
    define(ward, lookup={"file": {"pattern": "limits.csv"}})
    ward.run("--param=most=75", "--upload-instead=late", f"--upload=late={path}")
    assert ward.ids() == [9]


def test_a_relative_time_replaces_one_in_a_parameter_that_only_has_a_label(ward):
    sets = [{"name": "default", "values": {"day": {"relative": "today"}}}]
    derive = {"kind": "derive", "column": "day", "expression": "CAST($day AS VARCHAR)"}
    ward.define(ward.job(transforms=[derive], parameters=[{"name": "day", "label": "Day"}], parameter_sets=sets))
    ward.run("--param=day=today - 1 day")
    assert ward.warehouse.column("day", "job")[0].startswith("20")


@pytest.mark.parametrize(("pick", "ids"), [("lowest", [1]), ("highest", [1, 2, 3])])
def test_a_value_from_the_rows(ward, pick, ids):
    define(ward, from_column="kg", pick=pick)
    assert ward.run()["steps"][0]["rows_read"] == 3
    assert ward.ids() == ids
    ward.run("--param=most=80")
    assert ward.ids() == [1, 3]


def test_rows_that_disagree_give_no_value(ward):
    define(ward, from_column="kg")
    assert "several values" in ward.run(code=1)["steps"][0]["error"]
    ward.site.put("weights.csv", "id,who,kg\n8,x,5\n9,y,5\n")
    ward.run()
    assert ward.ids() == [8, 9]


def test_a_run_pauses_to_ask_among_the_extracted_values(ward):
    define(ward, from_column="kg", pick="ask")
    assert "would pause to ask for most" in str(ward.run("--dry-run")["steps"][0]["warnings"])
    execution = ward.run(code=3)
    path = f"executions/{execution['id']}/"
    assert (execution["steps"][0]["asks"], execution["steps"][0]["rows_read"]) == (["most"], 3)
    assert ward.ann.api("GET", f"{path}choices/") == {"choices": {"most": ["70", "80", "400"]}}
    join(ward.project, "vic", Role.VIEWER).api("GET", f"{path}choices/", status=403)
    assert 'name="answer:most"' in ward.ann.browser.get(f"/projects/ward/{path}").text
    ward.site.put("weights.csv", "broken")
    for answers in ({}, {"most": 81}, {"most": 80, "least": 1}):
        ward.ann.api("POST", f"{path}continue/", {"parameters": answers}, status=400)
    ward.run("--continue", execution["id"], "--param=most=80")
    assert ward.ids() == [1, 3]
    assert ward.ann.api("GET", f"{path}overrides/")["answers"] == {"job": {"most": "80"}}


def test_a_link_presets_and_locks_values(ward):
    define(ward)
    sealed = urlsplit(ward.post("link", {"parameters": {"most": 75}, "locked": ["most"]})["url"]).query
    for query, ids in (("param.most=75", [1, 2, 3]), ("param.most=75&lock=most", [1]), (sealed, [1])):
        window = ward.window(f"?{query}")
        assert window.fields["parameters.0.text"] == "75"
        assert window.click("run", parameters__0__text="500").is_saved
        assert ward.ids() == ids

    for query, words in ((sealed[:-9], "link is damaged"), ("param.mots=1", "no"), ("lock=most", "has no value")):
        window = ward.window(f"?{query}").click("run", parameters__0__text="500")
        assert (window.is_saved, words in window.text) == (False, True)
    assert Execution.objects.count() == 3

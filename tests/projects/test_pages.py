from connections.models import Connection
from projects.models import Project
from tests.pages import Form
from tests.projects.conftest import MARK, Api

WARD = "/projects/ward/"


def test_an_analyst_cannot_reach_the_admins_pages(cast):
    paths = [
        "members/",
        "members/new/",
        "tokens/new/",
        "audit/",
        "settings/",
        "settings/import/",
        "connections/new/sqlite/",
    ]
    paths += [f"connections/{cast.cdr}/{end}/" for end in ("edit", "delete", "duplicate", "versions/1/restore")]
    for ask in (cast.analyst.browser.get, cast.analyst.browser.post):
        assert {ask(WARD + path).status_code for path in paths} == {403}
    assert {cast.admin.browser.post(path).status_code for path in ("/new-project/", f"{WARD}settings/delete/")} == {403}


def test_an_object_cannot_be_reached_through_ones_own_project(cast):
    paths = [f"jobs/{cast.job}/{end}" for end in ("", "edit/", "delete/", "versions/")]
    paths += [
        f"plans/{cast.plan}/run/",
        f"executions/{cast.execution}/steps/0/rejects/",
        f"tables/{cast.ward.tables.get().pk}/csv/",
    ]
    assert {cast.outsider.browser.get(f"/projects/other/{path}").status_code for path in paths} == {404}
    assert cast.outsider.browser.post(f"/projects/other/plans/{cast.plan}/run/").status_code == 404


def test_an_admin_gives_a_role_and_makes_a_token(cast):
    form = Form(cast.admin.browser, f"{WARD}members/new/").click(user="nobody", role="analyst")
    assert ("There is no such user" in form.text, form.fields["user"]) == (True, "nobody")
    assert form.click(user="outsider").is_saved
    assert cast.outsider.browser.get(f"{WARD}jobs/new/").status_code == 200
    secret = Form(cast.admin.browser, f"{WARD}tokens/new/").click(name="reports").response.context["secret"]
    Api(secret)("POST", f"plans/{cast.plan}/run/", status=403)
    cast.admin.browser.post(f"{WARD}tokens/{cast.ward.tokens.first().pk}/revoke/")
    Api(secret)("GET", "jobs/", status=401)


def test_a_connections_form_keeps_its_secret_and_says_when_one_must_be_typed_again(cast):
    form = Form(cast.admin.browser, f"{WARD}connections/{cast.cdr}/edit/").click(password="planted-new", retries="99")
    assert ("Type it again." in form.text, "planted" in form.text, form.fields["retries"]) == (True, False, "99")
    assert "The address has changed" in form.click(retries="1", url="http://127.0.0.1:1/").text
    assert Form(cast.admin.browser, form.url).click(name="renamed").is_saved
    assert Connection.objects.get(name="renamed").secrets() == {"password": "planted-password"}


def test_deleting_says_what_it_affects_and_happens_only_when_confirmed(cast):
    browser = cast.analyst.browser
    page = browser.get(f"{WARD}plans/{cast.plan}/delete/").text
    assert ("At 03:30 every day" in page, f"{MARK}@example.org" in page, cast.ward.plans.count()) == (True, True, 1)
    assert "while it is used by" in browser.post(f"{WARD}jobs/{cast.job}/delete/", follow=True).text
    for path in (f"plans/{cast.plan}", f"jobs/{cast.job}"):
        browser.post(f"{WARD}{path}/delete/")
    assert not cast.ward.jobs.exists()
    for path in (f"executions/{cast.execution}/", f"tables/{cast.ward.tables.get().pk}/", ""):
        assert browser.get(WARD + path).status_code == 200


def test_a_file_is_imported_after_its_changes_were_shown(cast):
    text = cast.admin.browser.get(f"{WARD}settings/export/").text.replace(f"{MARK} project", "Renamed")
    form = Form(cast.admin.browser, f"{WARD}settings/import/").click(text=text)
    assert ("+ name: Renamed" in form.text, Project.objects.filter(name="Renamed").exists()) == (True, False)
    assert "Nothing was applied" in form.click(apply=form.response.context["shown"], prune="on").text
    assert (
        form.click(apply=form.response.context["shown"]).is_saved,
        Project.objects.filter(name="Renamed").exists(),
    ) == (True, True)


def test_a_live_page_whose_login_has_ended_goes_to_the_login(cast, client):
    response = client.get(f"{WARD}executions/", headers={"HX-Request": "true"})
    assert response["HX-Redirect"] == f"/accounts/login/?next={WARD}executions/"

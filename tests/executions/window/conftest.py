import json
from functools import cached_property

import pytest

from executions.models import Execution
from projects.models import Project, Role
from tests.connections.files.conftest import local  # noqa: F401
from tests.harness import SLUG
from tests.pages import Form
from tests.projects.conftest import join

MAPPING = [{"column": "id", "type": "INTEGER"}, {"column": "who"}, {"column": "kg", "type": "INTEGER"}]
WEIGHTS = "id,who,kg\n1,planted-ann,70\n2,planted-bob,400\n3,planted-cy,80\n"
PLAUSIBLE = {"kind": "check", "rule": "kg < 300", "message": "Implausible weight", "level": "warning"}


class Ward:
    """A project whose jobs read weights from a folder."""

    def __init__(self, portal, warehouse, site):
        self.portal, self.warehouse, self.site = portal, warehouse, site
        portal.source = site.connection
        site.put("weights.csv", WEIGHTS)

    def job(self, name="job", **more):
        own = {"name": name, "source": "drop", "table": name, "file": {"pattern": "weights*.csv"}, "mapping": MAPPING}
        return own | more

    def define(self, *jobs, **plan):
        self.portal.define(self.warehouse, *(jobs or [self.job()]), **plan)

    def ids(self, table="job"):
        return sorted(self.warehouse.column("id", table)) if table in self.warehouse.tables() else None

    def run(self, *flags, code=0):
        result = self.portal.command("run", SLUG, "plan", "--json", *flags)
        assert (result.code, bool(result.out)) == (code, True), (result.err, result.out)
        return json.loads(result.out)

    def refusal(self, *flags):
        before = Execution.objects.count()
        result = self.portal.command("run", SLUG, "plan", *flags)
        assert (result.code, Execution.objects.count()) == (1, before), result.out
        return result.err

    @property
    def project(self):
        return Project.objects.get(slug=SLUG)

    @property
    def plan(self):
        return self.project.plans.get(name="plan").pk

    @cached_property
    def ann(self):
        return join(self.project, "ann", Role.ANALYST)

    def post(self, action, body=None, **options):
        return self.ann.api("POST", f"plans/{self.plan}/{action}/", body or {}, **options)

    def findings(self, options=None, **body):
        found = self.post("readiness", {"options": options or {}, **body})
        assert found["ready"] == all(each["level"] != "error" for each in found["findings"])
        return [(each["section"], each["level"], each["message"]) for each in found["findings"]]

    def window(self, query=""):
        return Form(self.ann.browser, f"/projects/ward/plans/{self.plan}/start/{query}")


@pytest.fixture
def ward(portal, sqlite, local, settings, tmp_path):  # noqa: F811
    settings.MEDIA_ROOT = tmp_path / "store"
    return Ward(portal, sqlite, local)

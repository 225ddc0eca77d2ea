import pytest

from executions.services import plan_change
from projects.models import Project

NOWHERE = {"type": "postgresql", "url": "jdbc:postgresql://127.0.0.1:1/never_contacted", "username": "etl"}


def etl(*steps, more="", attributes=""):
    """Each step is on a line of its own, from line 2."""
    head = f'<etl xmlns="http://labkey.org/etl/xml" {attributes}><name>plan</name><transforms>'
    return "\n".join([head, *steps, f"</transforms>{more}</etl>"])


def copy(option="truncate", source="", destination="", id="copy", table="readings"):
    return (
        f'<transform id="{id}"><source schemaName="public" queryName="Visits">{source}</source>'
        f'<destination schemaName="public" queryName="{table}" targetOption="{option}">{destination}</destination>'
        "</transform>"
    )


def call(*parameters, id="call", name="refresh", more=""):
    listed = "".join(f"<parameter {each}/>" for each in parameters)
    procedure = f'<procedure schemaName="public" procedureName="{name}">{listed}</procedure>'
    return f'<transform id="{id}" type="StoredProcedure">{procedure}{more}</transform>'


def where(operator, value="", column="Ward"):
    return f'<sourceFilters><sourceFilter column="{column}" operator="{operator}" value="{value}"/></sourceFilters>'


KEY = '<alternateKeys><column name="Id"/></alternateKeys>'
MODIFIED_SINCE = '<incrementalFilter className="ModifiedSinceFilterStrategy" timestampColumnName="modified"/>'


class Importer:
    def __init__(self, portal):
        self.portal = portal
        self.connect({**NOWHERE, "name": "warehouse", "allow_procedures": True}, {**NOWHERE, "name": "clinic"})
        self.project = Project.objects.get()

    def connect(self, *connections):
        result = self.portal.apply({"format": 1, "project": {"slug": "ward"}, "connections": list(connections)})
        assert result.code == 0, result.err

    def __call__(self, xml, *options, connection="warehouse"):
        path = self.portal.folder / "weights.xml"
        path.write_bytes(xml.encode() if isinstance(xml, str) else xml)
        result = self.portal.command("import-labkey", path, "--project", "ward", "--connection", connection, *options)
        result.err = result.err.replace(f"{self.portal.folder}/", "")
        return result

    def load(self, xml, *options):
        result = self(xml, *options)
        assert result.code == 0, result.err
        return result.out

    @property
    def plan(self):
        return self.project.plans.get().definition().dump()

    @property
    def jobs(self):
        return [job.definition().dump() for job in self.project.jobs.all()]

    def enable(self):
        plan_change(plan=self.project.plans.get(), changes={"enabled": True}, actor="test")


@pytest.fixture
def importer(portal):
    return Importer(portal)

"""Fills a portal with 1,000 jobs and 100,000 executions. Prints a session's key, and the paths to time."""

import io
import re
from datetime import timedelta

import django

django.setup()

from django.contrib import admin
from django.contrib.auth.models import User
from django.core.management import call_command
from django.db import connection, transaction
from django.test import Client
from django.utils import timezone

from connections.connectors.openehr.starters import STARTERS
from etlportal.api.urls import within
from etlportal.database import make_ready
from etlportal.demo.sample_server import SampleServer, sample_repository
from etlportal.pages.urls import in_project
from etlportal.project_files.apply import project_apply
from etlportal.project_files.definition import ProjectFile
from executions.models import DayTotal, Execution, OutputTable, StepRun
from projects.members import group_role_set, member_set
from projects.models import AuditEntry, Project, Role
from projects.tokens import token_create

JOBS, EXECUTIONS = 1000, 100_000
MAPPING = [{"column": f"column_{n}", "from": "systolic.magnitude", "type": "DOUBLE"} for n in range(9)]
MAPPING.append({"column": "ehr_id", "from": "ehr_id", "type": "STRING"})
FILTERED = ["jobs/?q=9&tab=used", "jobs/?plan=plan+7", "plans/?job=job+7", "executions/?page=400", "audit/?q=nothing"]
FILTERED += [
    f"executions/?{query}" for query in ("tab=progress", "tab=errors", "q=nothing", "plan=plan+7", "until=2020-01-01")
]
DOWNLOADS = ("export", "table-csv", "execution-file")


def define(source_url: str) -> Project:
    query = next(each.query for each in STARTERS if each.name == "Blood pressure")
    job = {"source": "cdr", "target": "warehouse", "mapping": MAPPING}
    plan = {"schedule": {"cron": "0 30 3 * * ?"}, "notify": ["team@example.org"]}
    file = {
        "format": 1,
        "project": {"slug": "ward", "time_zone": "Europe/Ljubljana"},
        "connections": [{"name": "cdr", "type": "openehr", "url": source_url}, {"name": "warehouse", "type": "sqlite"}],
        # No two queries are alike, so that no cache of one serves another.
        "jobs": [
            job | {"name": f"job {n}", "table": f"t{n}", "query": f"{query} WHERE c/name/value != '{n}'"}
            for n in range(JOBS)
        ],
        "plans": [plan | {"name": f"plan {n}", "steps": [{"job": f"job {n}"}]} for n in range(JOBS)],
        "chains": [{"name": "same", "inputs": [{"column": "n"}], "outputs": ["n"]}],
        "templates": [{"name": "mine", "query": query}],
    }
    project_apply(file=ProjectFile.parse(file), actor="benchmark")
    return Project.objects.get()


@transaction.atomic
def add_history(project: Project) -> None:
    """Copies of one real execution, spread over all plans and the last 100 days."""
    real, plans, table = Execution.objects.get(), list(project.plans.all()), OutputTable.objects.get()
    for start in range(0, EXECUTIONS, 5000):
        made = []
        for n in range(start, start + 5000):
            plan, at = plans[n % JOBS], timezone.now() - timedelta(days=100 * (1 - n / EXECUTIONS))
            named = {"plan": plan, "plan_name": plan.name, "lane": plan.pk, "definition": real.definition}
            outcome = {"status": "succeeded" if n % 47 else "failed", "started_at": at, "finished_at": at}
            made.append(Execution(project=project, triggered_by="Scheduler", **named, **outcome))
        Execution.objects.bulk_create(made, 500)
        StepRun.objects.bulk_create((StepRun(execution=e, position=0, name="step", status=e.status) for e in made), 500)
        entry = {"project": project, "project_slug": "ward", "actor": "analyst", "action": "ran"}
        AuditEntry.objects.bulk_create((AuditEntry(**entry, subject=str(each)) for each in made), 500)
    for days in range(1, 100):
        for status, count in (("succeeded", 979), ("failed", 21)):
            DayTotal.objects.create(
                project=project, day=timezone.localdate() - timedelta(days), status=status, executions=count
            )
    for n in range(1, JOBS):
        table.pk, table.name = None, f"t{n}"
        table.save()


def paths(project: Project) -> list[str]:
    found = ["/projects/", *(f"/projects/ward/{path}" for path in FILTERED)]
    for route in in_project:
        view = route.callback
        rows = view.view_initkwargs.get("queryset", view.view_class.queryset)
        path = (
            str(route.pattern)
            .replace("<str:kind>", "openehr")
            .replace("<int:number>", "0" if "steps" in str(route) else "1")
        )
        if "<int:pk>" in path:
            path = path.replace("<int:pk>", str(rows.filter(project=project).order_by("pk").first().pk))
        if route.name not in DOWNLOADS and "get" in view.view_class.http_method_names:
            found.append(f"/projects/ward/{path}")
    found += [f"/admin/{model._meta.app_label}/{model._meta.model_name}/" for model in admin.site._registry]
    lists = [
        f"/api/v1/projects/ward/{route.pattern}" for route in within.urls if route.callback.actions.get("get") == "list"
    ]
    return [*found, "/api/v1/projects/", *(re.sub(r"[$^]", "", path) for path in lists)]


def main() -> None:
    if connection.vendor != "sqlite":
        call_command("migrate", verbosity=0)
    make_ready()
    with SampleServer(sample_repository()) as server:
        project = define(server.ehrbase_url)
        call_command("run", "ward", "plan 0", stdout=io.StringIO(), stderr=io.StringIO())
    add_history(project)
    user = User.objects.create_superuser("root")
    member_set(project=project, user=user, role=Role.ADMIN, actor="benchmark")
    group_role_set(project=project, group="analysts", role=Role.ANALYST, actor="benchmark")
    token_create(project=project, user=user, role=Role.VIEWER, actor="benchmark")
    if connection.vendor == "postgresql":
        connection.cursor().execute("VACUUM ANALYZE")  # as autovacuum would have
    client = Client()
    client.force_login(user)
    admin.autodiscover()
    print(client.session.session_key, *paths(project))


if __name__ == "__main__":
    main()

import json
from typing import Any

from django.db.models import Q

from jobs.engine.checks import job_problems
from jobs.engine.job_parameters import job_shape
from jobs.models import Job
from jobs.models.transforming import library_for
from jobs.pages.languages import VIEW, language_named
from projects.editing import data_seen
from projects.pages.base import ProjectPage
from projects.pages.lists import Filter, ListPage
from projects.problems import InvalidDefinition

_WITH_PARTS = Job.objects.select_related("source", "target").prefetch_related(
    "mapping", "parameter_sets", "steps__plan"
)
_IN_A_PLAN = Q(pk__in=Job.objects.filter(steps__isnull=False).values("pk"))


class Jobs(ListPage):
    queryset = _WITH_PARTS
    template = "portal/jobs.html"
    title = "Jobs"
    section = "jobs"
    tabs = {"all": ("All", Q()), "used": ("In a plan", _IN_A_PLAN), "unused": ("Not in a plan", ~_IN_A_PLAN)}

    def filters(self) -> list[Filter]:
        return [
            Filter("creator", "Creator", "created_by", self.names(self.project.jobs, "created_by")),
            Filter("plan", "Execution plan", "steps__plan__name", self.names(self.project.plans)),
        ]

    def context(self) -> dict[str, Any]:
        context = super().context()
        return context | {"rows": [(job, configuration_errors(job)) for job in context["rows"]]}


class JobDetails(ProjectPage):
    queryset = _WITH_PARTS
    template = "portal/job.html"
    section = "jobs"

    def context(self) -> dict[str, Any]:
        job = self.object
        self.title = job.name
        if self.is_analyst:
            data_seen(job, [job.definition().dump()], self.actor)
        sets = [
            (each, json.dumps(each.values, ensure_ascii=False) if each.values and self.is_analyst else "")
            for each in job.parameter_sets.all()
        ]
        table = self.project.tables.filter(connection=job.target, name=job.table).first()
        language = VIEW if job.view else language_named(job.source.kind.language)
        return {"errors": configuration_errors(job), "sets": sets, "table": table, "language": language}


def configuration_errors(job: Job) -> list[str]:
    """What would make a run fail, as far as is known without asking a server."""
    try:
        definition, source = job.definition(), job.source.definition()
        library = library_for(job.project, definition.transforms)
        errors = [problem.message for problem in job_problems(definition, source, job.target.definition(), library)]
    except InvalidDefinition as error:
        return [str(error)]
    if not errors:
        wanted = job_shape(definition, source, library).parameters
        for each in definition.parameter_sets:
            if missing := [name for name in wanted if any(name not in values for values in each.runs)]:
                errors.append(f'The parameter set "{each.name}" has no value for {", ".join(missing)}.')
    return errors + [connection.failure for connection in (job.source, job.target) if connection.failure]

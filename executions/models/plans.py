from django.db import models

from executions.definitions import FrozenPlan, PlanDefinition, origin_of
from jobs.models import Job, ParameterSet
from projects.definition import NAME_LENGTH
from projects.models import Defined, fields_of
from projects.problems import Location, Problem


class Plan(Defined):
    save_service = "executions.services:plan_save"

    stop_on_failure = models.BooleanField(default=True, help_text="Skips the remaining steps once one has failed.")

    def definition(self) -> PlanDefinition:
        steps = list(self.steps.all())
        models.prefetch_related_objects(steps, "job")
        written = [
            {"job": step.job.name, "parameter_set": step.parameter_set or None, "name": step.name or None}
            for step in steps
        ]
        return PlanDefinition.parse({**fields_of(self, "name", "stop_on_failure"), "steps": written})

    def frozen(self) -> FrozenPlan:
        jobs = Job.objects.filter(pk__in=self.steps.values("job")).select_related("source", "target")
        jobs = jobs.prefetch_related("mapping", "parameter_sets")
        connections = {connection for job in jobs for connection in (job.source, job.target)}
        # A job that no plan runs may be what `apply` has kept of one that was renamed.
        in_use = PlanStep.objects.filter(plan__project=self.project).values("job")
        sets = ParameterSet.objects.filter(job__in=in_use).values_list("job__name", "name")
        return FrozenPlan(
            slug=self.project.slug,
            time_zone=self.project.time_zone,
            plan=self.definition(),
            jobs={job.name: job.definition() for job in jobs},
            connections={connection.name: connection.definition() for connection in connections},
            connection_ids={connection.name: connection.pk for connection in connections},
            known_origins=[origin_of(self.project.slug, job, name) for job, name in sets],
        )

    def problems(self) -> list[Problem]:
        return self.foreign_references() or super().problems() + self.frozen().problems()

    def references(self) -> dict[Location, Defined]:
        return {("steps", position, "job"): step.job for position, step in enumerate(self.steps.select_related("job"))}


class PlanStep(models.Model):
    plan = models.ForeignKey(Plan, models.CASCADE, related_name="steps")
    position = models.PositiveIntegerField(default=1, help_text="Steps run in this order, and equal ones as listed.")
    job = models.ForeignKey(Job, models.RESTRICT, related_name="steps")
    parameter_set = models.CharField(
        max_length=NAME_LENGTH, blank=True, help_text="May be empty where the job has only one."
    )
    name = models.CharField(max_length=NAME_LENGTH, blank=True, help_text="Empty: the job's name.")

    class Meta:
        ordering = ["position", "id"]
        verbose_name = "step"

    def __str__(self) -> str:
        return self.name or self.job.name

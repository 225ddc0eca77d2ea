from django.db import models
from django_celery_beat.models import PeriodicTask

from projects.models import Project


class Schedule(PeriodicTask):
    """The periodic task of a scheduled plan. Beat only says when to look: `next_fire_at` decides what is due."""

    # Under its default name, the way back would hide the periodic task's own `schedule`.
    periodic_task = models.OneToOneField(PeriodicTask, models.CASCADE, parent_link=True, related_name="quartz")
    project = models.ForeignKey(Project, models.CASCADE, related_name="schedules")
    plan = models.OneToOneField("executions.Plan", models.CASCADE, related_name="schedule")
    next_fire_at = models.DateTimeField("next run", null=True, db_index=True)
    last_fired_for = models.DateTimeField("last run", null=True)
    scheduled_by = models.CharField(max_length=200, blank=True)

    def __str__(self) -> str:
        return f"The schedule of {self.plan}"

"""Turns schedules that are due into executions. Any number of beats may do so at once."""

import logging

from django.db import transaction
from django.utils import timezone

from executions.dispatch import execution_create
from executions.models import Schedule, Status
from executions.queue import wake_workers
from executions.states import move
from projects.editing import project_lock
from projects.problems import InvalidDefinition

SCHEDULER = "Scheduler"

logger = logging.getLogger(__name__)


def schedules_fire() -> None:
    due = Schedule.objects.filter(next_fire_at__lte=timezone.now()).order_by("next_fire_at")
    for number in due.values_list("pk", flat=True):
        try:
            _fire(number)
        except Exception:  # it stays due, and must not hold up the others
            logger.exception("The schedule %s could not fire.", number)


@transaction.atomic
def _fire(number: int) -> None:
    row = Schedule.objects.filter(pk=number)
    if not (found := row.select_related("project").first()):
        return
    project_lock(found.project)
    now = timezone.now()
    if not (schedule := row.filter(next_fire_at__lte=now).select_related("plan__project").first()):
        return
    plan, due, timetable = schedule.plan, schedule.next_fire_at, schedule.plan.timetable()
    latest = timetable.latest(due, now) or due
    row.update(next_fire_at=timetable.next_after(now), last_fired_for=latest)

    # One execution may wait behind a slow run. It stands for every firing until it starts.
    waiting = plan.executions.filter(status=Status.QUEUED, started_at=None, triggered_by=SCHEDULER)
    if earlier := waiting.exclude(scheduled_for=None).defer("definition").first():
        missed_since = earlier.missed_since or earlier.scheduled_for
        if waiting.filter(pk=earlier.pk).update(scheduled_for=latest, as_of=latest, missed_since=missed_since):
            return
    times = {"scheduled_for": latest, "as_of": latest, "missed_since": due if due < latest else None}
    try:
        execution_create(plan=plan, triggered_by=SCHEDULER, **times)
        wake_workers()
    except InvalidDefinition as error:
        # Nobody is there to be refused, so it becomes a failure, which is mailed.
        unready = plan.executions.create(
            project=plan.project, plan_name=plan.name, lane=plan.pk, definition={}, triggered_by=SCHEDULER, **times
        )
        move(unready, Status.FAILED, error=f"The plan could not start. {error}")

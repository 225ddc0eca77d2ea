"""Turns schedules that are due into executions. Any number of beats may do so at once."""

import logging

from django.conf import settings
from django.db import transaction
from django.utils import timezone

from executions.dispatch import execution_create
from executions.models import Schedule, Status
from executions.queue import wake_workers
from executions.states import move
from projects.editing import project_lock
from projects.models import Project
from projects.problems import InvalidDefinition

SCHEDULER = "Scheduler"

_IN_ONE_TRANSACTION = 25

logger = logging.getLogger(__name__)


def schedules_fire() -> None:
    # By project, so that two beats take the locks in the same order.
    due = Schedule.objects.filter(next_fire_at__lte=timezone.now()).order_by("project_id", "pk")
    found = list(due.values_list("project", "pk"))
    for start in range(0, len(found), _IN_ONE_TRANSACTION):
        _fire_together(found[start : start + _IN_ONE_TRANSACTION])


@transaction.atomic
def _fire_together(found: list[tuple[int, int]]) -> None:
    """With a transaction for each, beat would queue behind the workers again and again on SQLite."""
    for project, number in found:
        try:
            _fire(project, number)
        except Exception:  # it stays due, and must not hold up the others
            logger.exception("The schedule %s could not fire.", number)
    for _ in found[: settings.WORKER_SLOTS]:
        wake_workers()


@transaction.atomic
def _fire(project: int, number: int) -> None:
    project_lock(Project(pk=project))
    row, now = Schedule.objects.filter(pk=number), timezone.now()
    if not (schedule := row.filter(next_fire_at__lte=now).select_related("plan__project").first()):
        return
    plan, due, timetable = schedule.plan, schedule.next_fire_at, schedule.plan.timetable()
    assert timetable is not None
    assert due is not None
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
    except InvalidDefinition as error:
        # Nobody is there to be refused, so it becomes a failure, which is mailed.
        unready = plan.executions.create(
            project=plan.project, plan_name=plan.name, lane=plan.pk, definition={}, triggered_by=SCHEDULER, **times
        )
        move(unready, Status.FAILED, error=f"The plan could not start. {error}")

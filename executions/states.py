"""Every change of status: a conditional UPDATE, and an event in the same transaction."""

from typing import Any

from django.db import transaction
from django.utils import timezone

from connections.connectors.base.target import Counts
from executions.models import Event, Execution, Status, StepRun

_WORST_FIRST = [Status.FAILED, Status.STOPPED, Status.COMPLETED_WITH_ERRORS, Status.SUCCEEDED]


@transaction.atomic
def move(run: Execution | StepRun, status: Status, **fields: Any) -> bool:
    """False, with nothing changed, if another process has moved it since it was read."""
    if status == Status.RUNNING:
        fields["started_at"] = timezone.now()
    elif run.finished_at is None:
        fields["finished_at"] = timezone.now()
    if not type(run).objects.filter(pk=run.pk, status=run.status).update(status=status, **fields):
        return False
    run.refresh_from_db(fields=["status", *fields])
    if isinstance(run, StepRun):
        Event.objects.create(execution_id=run.execution_id, step=run, status=status)
    else:
        Event.objects.create(execution=run, status=status)
    return True


def status_of_load(counts: Counts) -> Status:
    return Status.COMPLETED_WITH_ERRORS if counts["rows_rejected"] else Status.SUCCEEDED


@transaction.atomic
def conclude(execution: Execution) -> None:
    """Skips the steps that have not begun, and gives the execution the status of its worst step."""
    for step in execution.steps.filter(status=Status.QUEUED):
        move(step, Status.SKIPPED)
    statuses = set(execution.steps.values_list("status", flat=True))
    worst = next((status for status in _WORST_FIRST if status in statuses), Status.SKIPPED)
    if worst != execution.status:
        move(execution, worst, lease_holder="", lease_expires_at=None)

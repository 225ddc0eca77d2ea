"""Starts and stops executions for the site, whose requests cannot wait for a load."""

import hashlib
import subprocess
import sys
import threading
from collections.abc import Mapping
from functools import partial

from django.db import transaction
from django.utils import timezone

from executions.leases import LEASE
from executions.models import Execution, Plan, Status
from executions.services import execution_create
from executions.states import move
from projects.audit import audit_record
from projects.editing import Conflict, project_lock

MOST_AT_ONCE = 8


@transaction.atomic
def execution_start(
    *, plan: Plan, actor: str, overrides: Mapping[str, str] | None = None, dry_run: bool = False, key: str = ""
) -> Execution:
    """With a `key` that the project has used before, returns the execution that it started then."""
    project_lock(plan.project)
    executions = plan.project.executions
    fields = {"idempotency_key": hashlib.sha256(f"{plan.project.uuid} {key}".encode()).hexdigest()} if key else {}
    if fields and (earlier := executions.filter(**fields).first()):
        if (earlier.plan_id, earlier.overrides, earlier.dry_run) != (plan.pk, overrides or {}, dry_run):
            raise Conflict("This Idempotency-Key was used for another request.")
        return earlier
    now = timezone.now()
    queued = executions.filter(status=Status.QUEUED, created_at__gt=now - LEASE)
    if queued.count() + executions.filter(status=Status.RUNNING, lease_expires_at__gt=now).count() >= MOST_AT_ONCE:
        raise Conflict(f"The project has {MOST_AT_ONCE} executions under way. Wait for one to end.")
    execution = execution_create(plan=plan, triggered_by=actor, overrides=overrides, dry_run=dry_run, **fields)
    transaction.on_commit(partial(hand_over, execution.pk))
    return execution


def hand_over(number: int) -> None:
    """To a process of its own, which outlives a restart of the site."""
    command = [sys.executable, "-P", "-m", "etlportal", "execute", str(number)]
    process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, start_new_session=True)
    threading.Thread(target=process.wait, daemon=True).start()


@transaction.atomic
def execution_stop(*, execution: Execution, actor: str) -> None:
    unfinished = Execution.objects.filter(pk=execution.pk, status__in=[Status.QUEUED, Status.RUNNING])
    if not unfinished.update(stop_requested=True):
        raise Conflict("The execution has already ended.")
    audit_record(project=execution.project, actor=actor, action="stopped", subject=f"execution {execution.pk}")
    if execution.status == Status.QUEUED and move(execution, Status.STOPPED):
        for step in execution.steps.all():
            move(step, Status.SKIPPED)

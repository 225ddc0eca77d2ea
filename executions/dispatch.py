"""Starts, reruns and stops executions, for every face."""

import hashlib
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from django.db import transaction
from django.db.models import Q, QuerySet

from connections.connectors.base.procedure import bare
from executions import leases
from executions.batches import why_turned_away
from executions.definitions import FrozenPlan
from executions.models import UNFINISHED, Event, Execution, Plan, Status, StepRun
from executions.queue import wake_workers
from executions.reruns import refuse_sending_again, steps_carry_over
from executions.states import release, turn_away
from executions.step_definitions import ProcedureStep
from executions.upload_needs import upload_needs, upload_problems
from executions.uploads import are_the_same, uploads_attach, uploads_carry_over, uploads_in_words
from jobs.engine.job_parameters import job_shape
from jobs.intake import Received
from projects.audit import audit_record
from projects.editing import Conflict, project_lock
from projects.problems import InvalidDefinition, Problem, one_of

MOST_QUEUED = 100


@transaction.atomic
def execution_start(
    *,
    plan: Plan,
    actor: str,
    overrides: Mapping[str, str] | None = None,
    uploads: Sequence[Received] = (),
    dry_run: bool = False,
    key: str = "",
    foreground: bool = False,
    **fields: Any,
) -> Execution:
    """With a `key` that the project has used before, returns the execution that it started then.

    One in the `foreground` is for the calling process to run.
    """
    project_lock(plan.project)
    executions = plan.project.executions
    if key:
        fields["idempotency_key"] = hashlib.sha256(f"{plan.project.uuid} {key}".encode()).hexdigest()
        if earlier := executions.filter(idempotency_key=fields["idempotency_key"]).first():
            is_repeat = (earlier.plan_id, earlier.overrides, earlier.dry_run) == (plan.pk, overrides or {}, dry_run)
            if not (is_repeat and are_the_same(earlier.uploads.all(), uploads)):
                raise Conflict("This Idempotency-Key was used for another request.")
            return earlier
    if not (current := plan.project.plans.filter(pk=plan.pk).first()):
        raise Conflict("The plan has been deleted.")
    if not current.enabled and not dry_run:
        raise Conflict("The plan is disabled. Enable it first, or make a dry run.")
    if executions.filter(lane=plan.pk, status=Status.QUEUED).count() >= MOST_QUEUED:
        raise Conflict(f"The plan has {MOST_QUEUED} executions waiting. Wait for one to start, or stop some.")
    fields |= {"foreground": True, **leases.fresh_lease()} if foreground else {}
    execution = execution_create(
        plan=current, triggered_by=actor, overrides=overrides, uploads=uploads, dry_run=dry_run, **fields
    )
    action = "dry-ran" if dry_run else "reran" if execution.rerun_of else "ran"
    subject, given = f"{plan.subject} (execution {execution.pk})", uploads_in_words(execution)
    audit_record(project=plan.project, actor=actor, action=action, subject=subject, difference=given)
    if not foreground:
        wake_workers()
    return execution


@transaction.atomic
def execution_rerun(
    *, execution: Execution, actor: str, foreground: bool = False, send_again: bool = False
) -> Execution:
    """From its failed step, with today's definitions, and its own parameters, uploads and time.

    Raises `WouldSendAgain` if that could double rows in a target that cannot roll back, unless told to `send_again`.
    """
    project_lock(execution.project)
    execution.refresh_from_db()
    if execution.status not in (Status.FAILED, Status.STOPPED) or execution.dry_run:
        raise Conflict("Only a load that has failed or was stopped can be rerun.")
    if execution.plan is None:
        raise Conflict("The plan has been deleted.")
    if execution.steps.filter(unsettled=True).exists():
        raise Conflict("It is not yet known whether a step was committed, so a rerun could double its rows.")
    # Now rather than in their turn, by when a reset could let them run before the rerun.
    for waiting in _later_loads(execution).filter(status=Status.QUEUED):
        turn_away(waiting)
    if number := overtaking(execution):
        raise Conflict(f"Execution {number} of this plan came later, and a rerun could double or undo its rows.")
    if send_again:
        subject = f"sending the rows of execution {execution.pk} again"
        audit_record(project=execution.project, actor=actor, action="allowed", subject=subject)
    else:
        refuse_sending_again(execution, execution.plan.frozen())
    return execution_start(
        plan=execution.plan,
        actor=actor,
        overrides=execution.overrides,
        foreground=foreground,
        after=execution,
        rerun_of=execution.pk,
        as_of=execution.as_of,
    )


def overtaking(execution: Execution) -> int | None:
    """A later load of its plan that has begun or is going to."""
    later = _later_loads(execution).filter(Q(status__in=UNFINISHED) | Q(started_at__isnull=False))
    return next((each.pk for each in later[: MOST_QUEUED + 1] if not why_turned_away(each)), None)


def _later_loads(execution: Execution) -> QuerySet[Execution]:
    return Execution.objects.filter(lane=execution.lane, pk__gt=execution.pk, dry_run=False).defer("definition")


@transaction.atomic
def execution_create(
    *,
    plan: Plan,
    overrides: Mapping[str, str] | None = None,
    uploads: Sequence[Received] = (),
    after: Execution | None = None,
    **fields: Any,
) -> Execution:
    """Freezes the plan and queues it. Raises `InvalidDefinition` if it is not ready to run.

    A rerun leaves out what was done in the execution that it comes `after`.
    """
    frozen = plan.frozen()
    # Today's steps may read fewer uploads than the earlier execution had.
    inherited = upload_needs(frozen).keys() & after.uploads.values_list("file_id", flat=True) if after else set()
    _check(frozen, overrides or {}, inherited | {each.file_id for each in uploads})
    execution = plan.executions.create(
        project=plan.project,
        plan_name=plan.name,
        lane=plan.pk,
        definition=frozen.dump(),
        overrides=overrides or {},
        **fields,
    )
    _steps_create(execution, frozen)
    uploads_attach(execution=execution, received=uploads)
    if after:
        steps_carry_over(earlier=after, rerun=execution, frozen=frozen)
        uploads_carry_over(earlier=after, rerun=execution, frozen=frozen)
    Event.objects.create(execution=execution, status=Status.QUEUED)
    return execution


def execution_refreeze(*, execution: Execution, plan: Plan) -> None:
    """Gives one that has not started, and whose row is locked, today's definitions."""
    frozen = plan.frozen()
    _check(frozen, {}, ())
    if frozen.dump() != execution.definition:
        execution.if_unchanged().update(definition=frozen.dump(), plan_name=plan.name)
        execution.steps.all().delete()
        _steps_create(execution, frozen)


@transaction.atomic
def execution_stop(*, execution: Execution, actor: str) -> None:
    """One that is running is stopped by its own process, at its next heartbeat."""
    if not Execution.objects.filter(pk=execution.pk, status__in=UNFINISHED).update(stop_requested=True):
        raise Conflict("The execution has already ended.")
    audit_record(project=execution.project, actor=actor, action="stopped", subject=f"execution {execution.pk}")
    if waiting := Execution.objects.filter(pk=execution.pk, status=Status.QUEUED).first():
        release(waiting)


def _check(frozen: FrozenPlan, overrides: Mapping[str, str], file_ids: Collection[str]) -> None:
    if problems := frozen.problems() + _unused_overrides(frozen, overrides) + upload_problems(frozen, file_ids):
        raise InvalidDefinition(problems)


def _steps_create(execution: Execution, frozen: FrozenPlan) -> None:
    StepRun.objects.bulk_create(
        StepRun(execution=execution, position=position, name=step.label, kind=step.kind)
        for position, step in enumerate(frozen.plan.steps)
    )


def _unused_overrides(frozen: FrozenPlan, overrides: Mapping[str, str]) -> list[Problem]:
    if not overrides:
        return []
    known: set[str] = set()
    for job in frozen.jobs.values():
        known.update(job_shape(job, frozen.connections[job.source], frozen.library).parameters)
        known.update(name for each in job.parameter_sets for values in each.runs for name in values)
    of_procedures = {name for step in frozen.plan.steps if isinstance(step, ProcedureStep) for name in step.by_name}
    return [
        Problem((), f'No step of this plan has a parameter "{name}".{one_of(name, sorted(known | of_procedures))}')
        for name in overrides
        if name not in known and bare(name) not in of_procedures
    ]

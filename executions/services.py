from collections.abc import Mapping

from django.db import transaction

from connections.connectors.registry import inspect_query
from executions.definitions import FrozenPlan, PlanDefinition
from executions.models import Event, Execution, Plan, PlanStep, Status, StepRun
from projects.audit import audit_record
from projects.models import Project
from projects.problems import InvalidDefinition, Problem, one_of
from projects.services import parts_replace, references_resolve


def plan_save(*, project: Project, definition: PlanDefinition) -> Plan:
    jobs = references_resolve(
        project.jobs, {("steps", position, "job"): step.job for position, step in enumerate(definition.steps)}
    )
    plan, _ = project.plans.update_or_create(
        name=definition.name, defaults={"stop_on_failure": definition.stop_on_failure}
    )
    steps = [
        PlanStep(
            plan=plan,
            position=position,
            job=job,
            parameter_set=step.parameter_set or "",
            name=step.name or "",
        )
        for position, (step, job) in enumerate(zip(definition.steps, jobs, strict=True), start=1)
    ]
    parts_replace(plan.steps, steps)
    return plan


@transaction.atomic
def execution_create(
    *, plan: Plan, triggered_by: str, overrides: Mapping[str, str] | None = None, dry_run: bool = False, **fields: str
) -> Execution:
    """Freezes the plan and queues it. Raises `InvalidDefinition` if it is not ready to run."""
    frozen = plan.frozen()
    if problems := frozen.problems() + _unused_overrides(frozen, overrides or {}):
        raise InvalidDefinition(problems)
    execution = Execution.objects.create(
        project=plan.project,
        plan=plan,
        plan_name=plan.name,
        definition=frozen.dump(),
        overrides=overrides or {},
        dry_run=dry_run,
        triggered_by=triggered_by,
        **fields,
    )
    StepRun.objects.bulk_create(
        StepRun(execution=execution, position=position, name=step.label)
        for position, step in enumerate(frozen.plan.steps)
    )
    Event.objects.create(execution=execution, status=Status.QUEUED)
    subject = f"{plan.subject} (execution {execution.pk})"
    audit_record(project=plan.project, actor=triggered_by, action="dry-ran" if dry_run else "ran", subject=subject)
    return execution


def _unused_overrides(frozen: FrozenPlan, overrides: Mapping[str, str]) -> list[Problem]:
    if not overrides:
        return []
    known: set[str] = set()
    for job in frozen.jobs.values():
        known.update(inspect_query(job.query, frozen.connections[job.source]).parameters)
        known.update(name for each in job.parameter_sets for values in each.runs for name in values)
    return [
        Problem((), f'No step of this plan has a parameter "{name}".{one_of(name, sorted(known))}')
        for name in overrides
        if name not in known
    ]

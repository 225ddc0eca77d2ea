from typing import Any

from executions.definitions import PlanDefinition
from executions.models import Plan, PlanStep
from executions.models.plans import PLAIN_FIELDS
from executions.scheduling.definition import ScheduleDefinition
from executions.scheduling.periodic_tasks import schedule_sync
from projects.editing import definition_save
from projects.models import Project, fields_of
from projects.services import parts_replace, references_resolve


def plan_save(*, project: Project, definition: PlanDefinition) -> Plan:
    jobs = references_resolve(
        project.jobs, {("steps", position, "job"): step.job for position, step in enumerate(definition.steps)}
    )
    webhooks = references_resolve(project.connections, {("webhook",): definition.webhook} if definition.webhook else {})
    fields = {
        **fields_of(definition, *PLAIN_FIELDS),
        **{
            f"schedule_{name}": getattr(definition.schedule, name, None) or ""
            for name in ScheduleDefinition.model_fields
        },
        "notify": ", ".join(definition.notify),
        "webhook": next(iter(webhooks), None),
    }
    plan, _ = project.plans.update_or_create(name=definition.name, defaults=fields)
    schedule_sync(plan)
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


def plan_change(*, plan: Plan, changes: dict[str, Any], actor: str, based_on: int | None = None) -> Plan:
    """Replaces some fields of its definition."""
    definition = PlanDefinition.parse(plan.definition().dump() | changes)
    based_on = plan.version if based_on is None else based_on
    return definition_save(
        model=Plan, project=plan.project, definition=definition, actor=actor, over=plan, based_on=based_on
    )

"""Builds what the engine needs for a step from an execution's frozen copy."""

from zoneinfo import ZoneInfo

from connections.connectors.base.errors import StepError
from connections.connectors.base.options import ConnectionDefinition
from connections.connectors.base.target import Load
from executions.definitions import FrozenPlan, origin_of
from executions.models import StepRun
from jobs.engine.definitions import JobDefinition, ParameterSetDefinition
from jobs.engine.step import Destination, Step
from projects.encryption import WrongKey


def step_of(run: StepRun, frozen: FrozenPlan) -> Step:
    job, parameter_set = _definitions(run, frozen)
    execution = run.execution
    return Step(
        job=job,
        parameter_set=parameter_set,
        source=_with_secrets(run, frozen, job.source),
        destination=destination_of(run, frozen),
        now=execution.as_of.astimezone(ZoneInfo(frozen.time_zone)),
        overrides=execution.overrides,
        dry_run=execution.dry_run,
    )


def destination_of(run: StepRun, frozen: FrozenPlan) -> Destination:
    job, parameter_set = _definitions(run, frozen)
    project = run.execution.project
    load = Load(
        id=str(run.load_id),
        execution=str(run.execution.uuid),
        project=str(project.uuid),
        table=job.table_name,
        action=parameter_set.action,
        origin=origin_of(frozen.slug, job.name, parameter_set.name),
        known_origins=frozenset(frozen.known_origins),
        adopt_table=job.adopt_table,
        keep_latest_by=job.keep_latest_by,
    )
    return Destination(_with_secrets(run, frozen, job.target), load, project.folder)


def _definitions(run: StepRun, frozen: FrozenPlan) -> tuple[JobDefinition, ParameterSetDefinition]:
    step = frozen.plan.steps[run.position]
    parameter_set = frozen.parameter_set(step)
    assert parameter_set is not None  # checked before the execution was queued
    return frozen.jobs[step.job], parameter_set


def _with_secrets(run: StepRun, frozen: FrozenPlan, name: str) -> ConnectionDefinition:
    definition = frozen.connections[name]
    current = run.execution.project.connections.filter(pk=frozen.connection_ids[name]).first()
    if current is None or current.definition().address != definition.address:
        raise StepError(
            f'The connection "{name}" was deleted, or got another address, after the execution began. '
            "This execution can use only the old address."
        )
    try:
        return definition.with_secrets(current.secrets())
    except WrongKey as error:
        raise StepError(str(error)) from None

"""A plan as users write it, and the frozen copy of everything that an execution of it needs."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, SerializeAsAny, StringConstraints, field_validator

from connections.connectors.base.options import ConnectionDefinition
from connections.connectors.base.target import Action
from connections.connectors.registry import as_its_kind
from executions.scheduling.definition import ScheduleDefinition
from jobs.engine.definitions import JobDefinition, ParameterSetDefinition
from projects.definition import Definition, Name, refuse_repeats
from projects.problems import Problem, one_of

AnyConnection = Annotated[SerializeAsAny[ConnectionDefinition], BeforeValidator(as_its_kind)]


class StepDefinition(Definition):
    job: Name = Field(description="A job's name.")
    parameter_set: Name | None = Field(None, description="May be left out where the job has only one.")
    name: Name | None = Field(None, description="Unique in the plan. Left out: the job's.")

    @property
    def label(self) -> str:
        return self.name or self.job


def _mail_address(text: str) -> str:
    # Narrower than the standard, so that an address can never be read as a name, a list or another header.
    if not re.fullmatch(r"[\w!#$%&'*+/=?^`{|}~-]+(\.[\w!#$%&'*+/=?^`{|}~-]+)*@[\w-]+(\.[\w-]+)*", text, re.ASCII):
        raise ValueError("Expected one e-mail address, such as data-team@example.org.")
    return text


def _addresses(written: Any) -> Any:
    return re.findall(r"[^,;\s]+", written) if isinstance(written, str) else [] if written is None else written


Addresses = Annotated[
    list[Annotated[str, StringConstraints(strip_whitespace=True, max_length=254), AfterValidator(_mail_address)]],
    Field(max_length=50),
    BeforeValidator(_addresses),
    AfterValidator(lambda addresses: list({address.lower(): address for address in addresses}.values())),
]


class NotificationSettings(Definition):
    notify: Addresses = Field([], description="E-mail addresses that hear when an execution has errors.")
    webhook: Name | None = Field(None, description="A connection of the type `webhook`, which hears the same.")
    notify_on_recovery: bool = Field(True, description="Also tells them when the plan succeeds again.")
    alert_after_minutes: int | None = Field(
        None, ge=1, le=527_040, description="Tells them when the plan has not succeeded for this long."
    )


class _PlanItself(Definition):
    name: Name = Field(description="Unique in the project.")
    enabled: bool = Field(True, description="A disabled plan keeps its schedule, and runs only as a dry run.")
    stop_on_failure: bool = Field(True, description="Skips the remaining steps once one has failed.")
    retries: int = Field(0, ge=0, le=10, description="How often a step is tried again after a passing fault.")
    retry_delay_seconds: int = Field(
        60, ge=1, le=3600, description="The wait before the first retry. It doubles each time, up to an hour."
    )
    schedule: ScheduleDefinition | None = Field(None, description="Left out: it runs only when asked.")


# The fields of the last base come first.
class PlanDefinition(NotificationSettings, _PlanItself):
    steps: list[StepDefinition] = Field(max_length=1000, description="They run in this order.")

    @field_validator("steps")
    @classmethod
    def _distinct_steps(cls, steps: list[StepDefinition]) -> list[StepDefinition]:
        advice = " Give this step a name of its own."
        refuse_repeats([step.label for step in steps], "name", "a step", advice)
        return steps


class FrozenPlan(Definition):
    """Secrets are not in it: they are looked up by `connection_ids` when a step starts."""

    slug: str
    time_zone: str
    plan: PlanDefinition
    jobs: dict[str, JobDefinition]
    connections: dict[str, AnyConnection]
    connection_ids: dict[str, int]
    job_ids: dict[str, int]
    job_versions: dict[str, int]
    known_origins: list[str]

    def dump(self) -> dict[str, Any]:
        # With defaults, which a later release may change.
        return self.model_dump(mode="json", by_alias=True)

    def parameter_set(self, step: StepDefinition) -> ParameterSetDefinition | None:
        sets = self.jobs[step.job].parameter_sets
        if step.parameter_set is None:
            return sets[0] if len(sets) == 1 else None
        return next((each for each in sets if each.name == step.parameter_set), None)

    def effects(self) -> dict[str, tuple[Any, ...]]:
        """For each step by its name: its table, and what it does to it with which values."""
        effects = {}
        for step in self.plan.steps:
            job, parameter_set = self.jobs[step.job], self.parameter_set(step)
            assert parameter_set is not None
            table = self.connections[job.target].table_identity(job.table_name)
            effects[step.label] = (table, parameter_set.action, parameter_set.values)
        return effects

    def needs_no_rerun(self, loaded: set[str]) -> set[str]:
        """Of the steps that an earlier execution has `loaded`, those that a rerun from its failed step leaves out."""
        left_out: set[str] = set()
        emptied, has_begun = set(), False
        for name, (table, action, _) in self.effects().items():
            would_double = action is Action.KEEP and table not in emptied
            if name in loaded and (would_double or not has_begun):
                left_out.add(name)
                continue
            has_begun = True
            if action.empties_table:
                emptied.add(table)
        return left_out

    def problems(self) -> list[Problem]:
        problems = []
        loaded: dict[Any, list[tuple[StepDefinition, str]]] = {}
        for position, step in enumerate(self.plan.steps):
            job, parameter_set = self.jobs[step.job], self.parameter_set(step)
            if parameter_set is None:
                problems.append(Problem(("steps", position, "parameter_set"), _no_such_set(step, job)))
                continue
            origin = origin_of(self.slug, job.name, parameter_set.name)
            action = parameter_set.action
            earlier = loaded.setdefault(self.connections[job.target].table_identity(job.table_name), [])
            for other, other_origin in earlier:
                if action.empties_table or (action is Action.REPLACE_SET and origin == other_origin):
                    message = (
                        f'The step "{step.label}" ({action}) would empty what the earlier step "{other.label}" '
                        f'loaded into "{job.table}". Give it the action KEEP or REPLACE_SET, or another table.'
                    )
                    problems.append(Problem(("steps", position), message))
                    break
            earlier.append((step, origin))
        return problems


def origin_of(slug: str, job: str, parameter_set: str) -> str:
    """Stored in targets, with each row of a REPLACE_SET."""
    return "/".join(name.replace("%", "%25").replace("/", "%2F") for name in (slug, job, parameter_set))


def _no_such_set(step: StepDefinition, job: JobDefinition) -> str:
    choices = one_of(step.parameter_set or "", [each.name for each in job.parameter_sets])
    if step.parameter_set is None:
        return f'The job "{job.name}" has several parameter sets, so the step must name one.{choices}'
    return f'The job "{job.name}" has no parameter set "{step.parameter_set}".{choices}'

"""A plan as users write it, and the frozen copy of everything that an execution of it needs."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field, SerializeAsAny, field_validator

from connections.connectors.base.options import ConnectionDefinition
from connections.connectors.base.target import Action
from connections.connectors.registry import as_its_kind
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


class PlanDefinition(Definition):
    name: Name = Field(description="Unique in the project.")
    stop_on_failure: bool = Field(True, description="Skips the remaining steps once one has failed.")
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
    known_origins: list[str]

    def dump(self) -> dict[str, Any]:
        # With defaults, which a later release may change.
        return self.model_dump(mode="json", by_alias=True)

    def parameter_set(self, step: StepDefinition) -> ParameterSetDefinition | None:
        sets = self.jobs[step.job].parameter_sets
        if step.parameter_set is None:
            return sets[0] if len(sets) == 1 else None
        return next((each for each in sets if each.name == step.parameter_set), None)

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

"""What one execution does differently from its plan."""

from pydantic import Field

from jobs.engine.incremental.options import CatchUp
from projects.definition import Definition, Name


class StepOptions(CatchUp):
    extract: bool = Field(True, description="Off: starts from the job's kept rows, and leaves the source alone.")
    transform: bool = Field(True, description="Off, with `extract` off: starts from its kept transformed rows.")
    load: bool = Field(True, description="Off: leaves the target alone.")


class RunOptions(Definition):
    only: list[Name] = Field([], description="The steps to run. Left out: all.")
    steps: dict[Name, StepOptions] = Field({}, description="By the step's name.")

    def of_step(self, name: str) -> StepOptions:
        return self.steps.get(name) or StepOptions()

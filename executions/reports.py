"""An execution's report as data. It holds no patient value."""

from datetime import datetime
from typing import Any

from typing_extensions import TypedDict  # pydantic describes no other before Python 3.12

from executions.models import Execution, Status, StepRun
from executions.models.history import Run
from jobs.engine.report import Reason


class Times(TypedDict):
    started_at: str | None
    finished_at: str | None
    seconds: float | None


class Cause(TypedDict):
    column: str | None
    cause: str
    rows: int


class StepReport(Times):
    name: str
    status: Status
    error: str | None
    rows_read: int
    rows_loaded: int
    rows_rejected: int
    rows_filtered: int
    rows_unchanged: int
    rows_deleted: int
    rows_replaced: int
    causes: list[Cause]
    warnings: list[str]


class ExecutionReport(Times):
    id: int
    plan: str
    status: Status
    triggered_by: str
    dry_run: bool
    steps: list[StepReport]


def execution_report(execution: Execution) -> dict[str, Any]:
    steps = [_report(step, StepReport, error=step.error or None) for step in execution.steps.all()]
    return _report(execution, ExecutionReport, plan=execution.plan_name, steps=steps)


def step_notes(step: StepRun) -> list[str]:
    reasons = {str(Reason(each["column"], each["cause"])): each["rows"] for each in step.causes}
    is_told = len(reasons) == 1 and all(reason in step.error for reason in reasons)
    causes = [] if is_told else [f"{rows:,} rejected: {reason}" for reason, rows in reasons.items()]
    return [note for note in (step.phase, step.error, *causes, *step.warnings) if note]


def _report(run: Run, shape: type, **given: Any) -> dict[str, Any]:
    values = {name: given[name] if name in given else getattr(run, name) for name in shape.__annotations__}
    return {name: value.isoformat() if isinstance(value, datetime) else value for name, value in values.items()}

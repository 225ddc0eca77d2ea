"""An execution's report as data. It holds no patient value."""

from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

from typing_extensions import TypedDict  # pydantic describes no other before Python 3.12

from executions.models import Execution, Status, StepRun
from executions.models.history import Run
from jobs.engine.report import Reason
from projects.models import Project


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
    phase: str | None
    retries: int
    carried_over: bool
    rows_per_second: int | None
    rows_read: int
    rows_loaded: int
    rows_rejected: int
    rows_filtered: int
    rows_unchanged: int
    rows_deleted: int
    rows_replaced: int
    seconds_by_part: dict[str, float]
    causes: list[Cause]
    warnings: list[str]


class ExecutionReport(Times):
    id: int
    plan: str
    status: Status
    triggered_by: str
    dry_run: bool
    error: str | None
    created_at: str
    scheduled_for: str | None
    missed_since: str | None
    retry_at: str | None
    rerun_of: int | None
    steps: list[StepReport]


def execution_report(execution: Execution) -> dict[str, Any]:
    steps = [_report(step, StepReport) for step in execution.steps.all()]
    return _report(execution, ExecutionReport, plan=execution.plan_name, steps=steps)


def execution_notes(execution: Execution) -> list[str]:
    notes = [execution.error] if execution.error else []
    if execution.rerun_of:
        notes.append(f"This is a rerun of execution {execution.rerun_of}.")
    if execution.missed_since:
        since = in_zone(execution.missed_since, execution.project)
        notes.append(f"It runs once for all firings since {since}, which could not run in time.")
    if execution.retry_at:
        notes.append(f"The next try is at {in_zone(execution.retry_at, execution.project)}.")
    return notes


def in_zone(moment: datetime, project: Project) -> str:
    return f"{moment.astimezone(ZoneInfo(project.time_zone)):%Y-%m-%d %H:%M:%S %Z}"


def causes_of(step: StepRun) -> dict[str, int]:
    return {str(Reason(each["column"], each["cause"])): each["rows"] for each in step.causes}


def step_notes(step: StepRun) -> list[str]:
    reasons = causes_of(step)
    is_told = len(reasons) == 1 and all(reason in step.error for reason in reasons)
    causes = [] if is_told else [f"{rows:,} rejected: {reason}" for reason, rows in reasons.items()]
    progress = f"{step.phase.capitalize()}, at {step.rows_per_second or 0:,} rows a second" if step.phase else ""
    history = "The earlier execution has loaded it." if step.carried_over else ""
    history = f"Retries: {step.retries}" if step.retries else history
    return [note for note in (progress, history, step.error, *causes, *step.warnings) if note]


def _report(run: Run, shape: type, **given: Any) -> dict[str, Any]:
    values = {name: given[name] if name in given else getattr(run, name) for name in shape.__annotations__}
    return {name: _plain(value) for name, value in values.items()}


def _plain(value: Any) -> Any:
    return value.isoformat() if isinstance(value, datetime) else None if value == "" else value

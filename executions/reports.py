"""An execution's report as data. It holds no patient value."""

from typing import Any

from executions.models import Execution, StepRun
from executions.models.history import Run
from jobs.engine.report import Reason
from projects.models import fields_of

COUNTS = (
    "rows_read",
    "rows_loaded",
    "rows_rejected",
    "rows_filtered",
    "rows_unchanged",
    "rows_deleted",
    "rows_replaced",
)


def execution_report(execution: Execution) -> dict[str, Any]:
    return {
        "id": execution.pk,
        "plan": execution.plan_name,
        **fields_of(execution, "status", "triggered_by", "dry_run"),
        **_times(execution),
        "steps": [_step_report(step) for step in execution.steps.all()],
    }


def step_notes(step: StepRun) -> list[str]:
    reasons = {str(Reason(each["column"], each["cause"])): each["rows"] for each in step.causes}
    is_told = len(reasons) == 1 and all(reason in step.error for reason in reasons)
    causes = [] if is_told else [f"{rows:,} rejected: {reason}" for reason, rows in reasons.items()]
    return [note for note in (step.phase, step.error, *causes, *step.warnings) if note]


def _step_report(step: StepRun) -> dict[str, Any]:
    return {
        **fields_of(step, "name", "status"),
        "error": step.error or None,
        **fields_of(step, *COUNTS, "causes", "warnings"),
        **_times(step),
    }


def _times(run: Run) -> dict[str, Any]:
    moments = fields_of(run, "started_at", "finished_at")
    return {
        **{name: moment and moment.isoformat() for name, moment in moments.items()},
        "seconds": run.seconds,
    }

"""After a crash or a lost commit, the receipt in the target decides what the report says."""

from django.utils import timezone

from connections.connectors.base.control import Control
from connections.connectors.base.errors import StepError
from executions import leases
from executions.models import Execution, Status, StepRun
from executions.states import conclude, move, status_of_load
from executions.steps import destination_of
from projects.models import Project

_NOT_COMMITTED = "The step was interrupted before its rows were committed. The table is as it was."
_NOT_BEGUN = "The process that ran this execution ended before the step began."


def step_settle(run: StepRun) -> None:
    try:
        counts = None if run.execution.dry_run else destination_of(run, run.execution.frozen()).open(Control()).settle()
    except StepError as error:
        unknown = (
            f"The step was interrupted, and it is not known whether its rows were committed. {error} "
            "The next run in this project looks for the receipt again, and corrects this report."
        )
        if not run.unsettled:
            move(run, Status.FAILED, phase="", error=unknown, unsettled=True)
        return
    if counts is None:
        move(run, Status.FAILED, phase="", error=_NOT_COMMITTED, unsettled=False)
    else:
        move(run, status_of_load(counts), phase="", error="", unsettled=False, **counts)


def executions_recover(*, project: Project) -> list[Execution]:
    """Settles executions whose process is gone, and steps whose outcome is unknown. Returns those it changed."""
    recovered = []
    unsettled = StepRun.objects.filter(execution__project=project, unsettled=True)
    for run in unsettled.exclude(execution__status=Status.RUNNING):
        step_settle(run)
        if not run.unsettled:
            _conclude_cut_short(run.execution)
            recovered.append(run.execution)
    for execution in project.executions.filter(status=Status.RUNNING):
        if leases.is_abandoned(execution) and leases.renew(execution):
            for run in execution.steps.filter(status=Status.RUNNING):
                step_settle(run)
            _conclude_cut_short(execution)
            recovered.append(execution)
    for execution in project.executions.filter(status=Status.QUEUED, created_at__lt=timezone.now() - leases.LEASE):
        if move(execution, Status.RUNNING, **leases.fresh_lease()):
            _conclude_cut_short(execution)
            recovered.append(execution)
    return recovered


def _conclude_cut_short(execution: Execution) -> None:
    """A plan whose later steps never ran must not read as a success."""
    undone = execution.steps.filter(status__in=[Status.QUEUED, Status.SKIPPED]).first()
    if undone and not execution.steps.filter(status__in=[Status.FAILED, Status.STOPPED]).exists():
        move(undone, Status.FAILED, error=_NOT_BEGUN)
    conclude(execution)

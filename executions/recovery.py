"""After a crash or a lost commit, the receipt in the target decides what the report says."""

from django.db import transaction
from django.db.models import QuerySet

from connections.connectors.base.control import within
from connections.connectors.base.errors import StepError
from connections.connectors.base.target import Counts
from executions import leases
from executions.models import UNFINISHED, Execution, Status, StepRun
from executions.states import STOPPED, conclude, is_asked_to_stop, move, release, status_of_load, step_retry
from executions.steps import destination_of
from projects.problems import InvalidDefinition

SETTLE_SECONDS = 15.0

_NOT_COMMITTED = "The step was interrupted before its rows were committed. The table is as it was."
_NOT_BEGUN = "The process that ran this execution ended before the step began."


def step_settle(run: StepRun, may_retry: bool) -> None:
    try:
        counts = None if run.execution.dry_run else _receipt(run)
    except (StepError, InvalidDefinition) as error:
        unknown = (
            f"The step was interrupted, and it is not known whether its rows were committed. {error} "
            "etlportal keeps looking for the receipt, and then corrects this report."
        )
        if not run.unsettled:
            move(run, Status.FAILED, phase="", error=unknown, unsettled=True)
        return
    if counts is not None:
        move(run, status_of_load(counts), phase="", error="", unsettled=False, **counts)
    elif not run.unsettled and is_asked_to_stop(run.execution):
        move(run, Status.STOPPED, phase="", error=STOPPED)
    elif not (may_retry and step_retry(run, _NOT_COMMITTED)):
        move(run, Status.FAILED, phase="", error=_NOT_COMMITTED, unsettled=False)


def execution_recover(execution: Execution) -> bool:
    """For one that `leases.abandoned` has found. Another worker goes on with the steps that it had not begun."""
    if not leases.take_over(execution):
        return False
    for run in execution.steps.filter(status=Status.RUNNING):
        step_settle(run, may_retry=not execution.foreground)
    if not execution.foreground:
        release(execution)
        return True
    with transaction.atomic():
        if leases.renew(execution):
            _conclude_cut_short(execution)
    return True


def unsettled_steps(executions: QuerySet[Execution]) -> QuerySet[StepRun]:
    return StepRun.objects.filter(unsettled=True, execution__in=executions.exclude(status__in=UNFINISHED))


def step_resettle(run: StepRun) -> bool:
    """Asks again for a step whose outcome is unknown."""
    step_settle(run, may_retry=False)
    if not run.unsettled:
        _conclude_cut_short(run.execution)
    return not run.unsettled


def _receipt(run: StepRun) -> Counts | None:
    destination = destination_of(run, run.execution.frozen())
    who = f'The database of "{destination.connection.name}"'
    return within(SETTLE_SECONDS, lambda control: destination.open(control).settle(), who)


@transaction.atomic
def _conclude_cut_short(execution: Execution) -> None:
    """A plan whose later steps never ran must not read as a success."""
    undone = execution.steps.filter(status__in=[Status.QUEUED, Status.SKIPPED], carried_over=False).first()
    if undone and not execution.steps.filter(status__in=[Status.FAILED, Status.STOPPED]).exists():
        move(undone, Status.FAILED, error=_NOT_BEGUN)
    conclude(execution)

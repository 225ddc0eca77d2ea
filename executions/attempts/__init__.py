"""One try of one step: runs the engine, and records how far it is and how it ended."""

from connections.connectors.base.control import Control
from executions.attempts.base import Attempt
from executions.attempts.job import JobAttempt
from executions.attempts.procedure import ProcedureAttempt
from executions.models import StepKind, StepRun

__all__ = ["Attempt", "attempt_of"]

_BY_KIND: dict[str, type[Attempt]] = {StepKind.JOB: JobAttempt, StepKind.PROCEDURE: ProcedureAttempt}


def attempt_of(run: StepRun, control: Control) -> Attempt:
    return _BY_KIND[run.kind](run, control)

"""The files of a step run: those that were uploaded for it, and those that it leaves."""

from connections.connectors.base.store import FileStore
from executions.models import StepRun


def store_for(run: StepRun) -> FileStore | None:
    return None

"""The one function that takes an execution from its stored state to its end."""

import traceback
from dataclasses import replace
from typing import Any

from connections.connectors.base.control import Control
from connections.connectors.base.errors import OutcomeUnknown, Safeguard, StepError, Stopped
from executions import leases
from executions.definitions import FrozenPlan
from executions.details import details_keep
from executions.models import Execution, Status, StepRun
from executions.recovery import step_settle
from executions.states import conclude, move, status_of_load
from executions.steps import destination_of, step_of
from jobs.engine.pipeline import run_step, suggest_mapping
from jobs.engine.report import Report
from jobs.engine.step import Step
from jobs.services import job_adopt_mapping

_LISTED_CAUSES = 100


def execution_advance(*, execution: Execution, control: Control) -> None:
    """Does nothing unless the execution is queued, so a message that is delivered twice runs once."""
    if execution.status != Status.QUEUED or not move(execution, Status.RUNNING, **leases.fresh_lease()):
        return
    frozen = execution.frozen()
    for run in execution.steps.filter(status=Status.QUEUED):
        if not move(run, Status.RUNNING):
            return
        if leases.is_asked_to_stop(execution):
            control.stop()
        attempt = _Attempt(run, frozen, control)
        with leases.heartbeat(execution, control, attempt.save_progress):
            attempt.run()
        if run.status == Status.STOPPED or (run.status == Status.FAILED and frozen.plan.stop_on_failure):
            break
    if leases.renew(execution):
        conclude(execution)


class _Attempt:
    def __init__(self, run: StepRun, frozen: FrozenPlan, control: Control) -> None:
        self._run = run
        self._frozen = frozen
        self._control = control
        self._report = Report()

    def run(self) -> None:
        try:
            self._control.check()
            run_step(self._mapped_step(), self._control, self._report, before_commit=self._keep_report)
        except OutcomeUnknown:
            step_settle(self._run)
        except Stopped:
            self._keep_report()
            self._finish(Status.STOPPED, "The step was stopped. The table is as it was.")
        except Safeguard as error:
            self._keep_report()
            self._finish(Status.FAILED, str(error))
        except StepError as error:
            self._fail(str(error), error.detail)
        except Exception as error:
            # Its text could quote a row.
            self._fail(f"etlportal failed unexpectedly ({type(error).__name__}).", traceback.format_exc())
        else:
            self._finish(status_of_load(self._report.counts))

    def save_progress(self, **more: Any) -> None:
        report = self._report
        progress = {
            "phase": report.phase,
            "rows_read": report.rows_read,
            "rows_rejected": report.rows_rejected,
        }
        StepRun.objects.filter(pk=self._run.pk, status=Status.RUNNING).update(**progress, **more)

    def _mapped_step(self) -> Step:
        step = step_of(self._run, self._frozen)
        if step.job.mapping:
            return step
        mapping, has_seen_rows = suggest_mapping(step, self._control, self._report)
        job = step.job.model_copy(update={"mapping": mapping})
        if problems := step.destination.connection.table_problems(job.table_name, [m.column for m in mapping]):
            raise StepError(f"A column of the query needs another alias. {problems[0].message}")
        if not has_seen_rows:
            self._report.warn("There was no row to make a mapping from, so none was saved.")
            return replace(step, job=job)
        # Later steps of the same job load the same columns.
        self._frozen.jobs[job.name] = job
        Execution.objects.filter(pk=self._run.execution_id).update(definition=self._frozen.dump())
        if not step.dry_run:
            job_adopt_mapping(project=self._run.execution.project, frozen=step.job, mapping=mapping)
        return replace(step, job=job)

    def _keep_report(self, server_text: str = "") -> None:
        """Before the commit, so that a crash cannot leave a loaded table without its rejects."""
        details_keep(run=self._run, rejects=self._report.rejects, server_text=server_text)
        causes = [{**reason._asdict(), "rows": n} for reason, n in self._report.causes.most_common(_LISTED_CAUSES)]
        self.save_progress(causes=causes, warnings=list(self._report.warnings))

    def _fail(self, message: str, server_text: str) -> None:
        self._keep_report(server_text)
        parameter_set = self._frozen.parameter_set(self._frozen.plan.steps[self._run.position])
        if parameter_set and parameter_set.delete_table_after_fail and not self._run.execution.dry_run:
            message += self._delete_table()
        self._finish(Status.FAILED, message)

    def _delete_table(self) -> str:
        try:
            # A process that has lost its lease no longer speaks for the execution.
            is_ours = leases.renew(self._run.execution)
            if is_ours and destination_of(self._run, self._frozen).open(self._control).delete_table():
                return " The table was deleted, as delete_table_after_fail asks."
        except (StepError, Stopped) as error:
            return f" The table was not deleted. {error}".rstrip()
        return ""

    def _finish(self, status: Status, error: str = "") -> None:
        move(self._run, status, phase="", error=error, **self._report.counts)

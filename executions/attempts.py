"""One try of one step: runs the engine, and records how far it is and how it ended."""

import threading
import time
import traceback
from dataclasses import replace
from functools import cached_property
from typing import Any

from django.db import Error, close_old_connections

from connections.connectors.base.control import Control
from connections.connectors.base.errors import OutcomeUnknown, Safeguard, StepError, Stopped, TransientError
from connections.diagnosis import connection_note
from executions import leases
from executions.definitions import FrozenPlan
from executions.details import details_keep
from executions.models import LogLine, Status, StepRun
from executions.recovery import step_settle
from executions.states import STOPPED, is_asked_to_stop, move, status_of_load, step_requeue, step_retry
from executions.steps import destination_of, step_of
from jobs.engine.pipeline import run_step, suggest_mapping
from jobs.engine.report import Report
from jobs.engine.step import Step
from jobs.services import job_adopt_mapping
from projects.problems import InvalidDefinition

_LISTED_CAUSES = 100
_LOGGED_NOTES = 1000
_PROGRESS_NOTE_SECONDS = 60


class Attempt:
    def __init__(self, run: StepRun, control: Control) -> None:
        self._run = run
        self._control = control
        self._report = Report()
        self._saving = threading.Lock()
        self._notes_left = _LOGGED_NOTES
        self._noted_at = time.monotonic()

    def run(self) -> None:
        try:
            try:
                self._control.check()
                run_step(self._mapped_step(), self._control, self._report, before_commit=self._before_commit)
            finally:
                close_old_connections()  # the portal's database may have restarted during a long load
        except OutcomeUnknown:
            self.save_progress()
            step_settle(self._run, may_retry=True)
        except Stopped:
            self._keep_report()
            if is_asked_to_stop(self._run.execution):
                self._finish(Status.STOPPED, STOPPED)
            elif leases.renew(self._run.execution):
                step_requeue(
                    self._run, "Its process is shutting down. The table is as it was, and the step starts anew."
                )
        except Safeguard as error:
            self._keep_report()
            self._finish(Status.FAILED, str(error))
        except StepError as error:
            self._fail(str(error), error.detail, isinstance(error, TransientError))
            if error.stage:
                self._note_connections(str(error))
        except InvalidDefinition as error:
            self._finish(Status.FAILED, f"This worker cannot read the plan. {error}")
        except Exception as error:
            # Its text could quote a row.
            message = f"etlportal failed unexpectedly ({type(error).__name__})."
            self._fail(message, traceback.format_exc(), isinstance(error, Error))
        else:
            self._finish(status_of_load(self._report.counts))
            self._note_connections("")

    def save_progress(self, **more: Any) -> None:
        """The heartbeat's thread calls it too."""
        report, notes = self._report, self._control.notes
        if time.monotonic() > self._noted_at + _PROGRESS_NOTE_SECONDS:
            self._noted_at = time.monotonic()
            self._control.note(f"Still {report.phase} ({report.rows_read:,} read).")
        with self._saving:
            progress = {"phase": report.phase, "rows_read": report.rows_read, "rows_rejected": report.rows_rejected}
            lines = [notes.popleft() for _ in range(len(notes))][: self._notes_left]
            if self._run.if_unchanged().filter(status=Status.RUNNING).update(**progress, **self._times, **more):
                LogLine.objects.bulk_create(LogLine(step=self._run, at=at, message=text) for at, text in lines)
                self._notes_left -= len(lines)

    @property
    def _times(self) -> dict[str, Any]:
        return {"seconds_by_part": {part: round(seconds, 3) for part, seconds in self._report.seconds.items()}}

    @cached_property
    def _frozen(self) -> FrozenPlan:
        return self._run.execution.frozen()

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
        project = self._run.execution.project
        if not step.dry_run and (version := job_adopt_mapping(project=project, frozen=step.job, mapping=mapping)):
            self._frozen.job_versions[job.name] = version
        self._run.execution.definition = self._frozen.dump()
        self._run.execution.if_unchanged().update(definition=self._run.execution.definition)
        return replace(step, job=job)

    def _note_connections(self, failure: str) -> None:
        """For the lists, which show the connections that do not work."""
        job = self._frozen.jobs[self._frozen.plan.steps[self._run.position].job]
        for part, name in (("source", job.source), ("load", job.target)):
            if not failure or part == self._report.failed_part:
                connection_note(number=self._frozen.connection_ids[name], failure=failure)

    def _before_commit(self) -> None:
        close_old_connections()
        # First, so that a crash cannot leave a loaded table without its rejects.
        self._keep_report()
        if not leases.renew(self._run.execution):
            raise Stopped

    def _keep_report(self, server_text: str = "") -> None:
        details_keep(run=self._run, rejects=self._report.rejects, server_text=server_text)
        causes = [{**reason._asdict(), "rows": n} for reason, n in self._report.causes.most_common(_LISTED_CAUSES)]
        self.save_progress(causes=causes, warnings=list(self._report.warnings))

    def _fail(self, message: str, server_text: str, may_pass: bool) -> None:
        self._keep_report(server_text)
        if may_pass and step_retry(self._run, message):
            return
        parameter_set = self._frozen.parameter_set(self._frozen.plan.steps[self._run.position])
        if parameter_set and parameter_set.delete_table_after_fail and not self._run.execution.dry_run:
            message += self._delete_table()
        self._finish(Status.FAILED, message)

    def _delete_table(self) -> str:
        effects = self._frozen.effects()
        carried_over = self._run.execution.steps.filter(carried_over=True).values_list("name", flat=True)
        if any(effects[name][0] == effects[self._run.name][0] for name in carried_over):
            return " The table was not deleted. An earlier step has loaded it."
        try:
            # A process that has lost its lease no longer speaks for the execution.
            is_ours = leases.renew(self._run.execution)
            if is_ours and destination_of(self._run, self._frozen).open(self._control).delete_table():
                return " The table was deleted, as delete_table_after_fail asks."
        except (StepError, Stopped) as error:
            return f" The table was not deleted. {error}".rstrip()
        return ""

    def _finish(self, status: Status, error: str = "") -> None:
        move(
            self._run,
            status,
            phase="",
            error=error,
            failed_part=self._report.failed_part,
            **self._times,
            **self._report.counts,
        )

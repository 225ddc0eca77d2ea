"""Pauses a step whose rows look wrong, before anything is loaded."""

from connections.connectors.base.errors import Paused
from jobs.engine.companions import Companion, Held
from jobs.engine.report import Report
from jobs.engine.step import Alarms, Step
from jobs.engine.supply import Supply

# Below this, any change would be a sharp one.
_FEW_ROWS = 10


class Watch(Companion):
    holds_back = True

    def __init__(self, step: Step, alarms: Alarms, supply: Supply, report: Report) -> None:
        self._step, self._alarms, self._supply, self._report = step, alarms, supply, report

    def sift(self, held: Held) -> None:
        if not (reasons := self._reasons()):
            return
        if self._step.dry_run:
            self._report.warn(f"A run would pause here. {' '.join(reasons)}")
            return
        self._supply.set_aside()
        raise Paused(reasons)

    def _reasons(self) -> list[str]:
        report, usual = self._report, self._alarms.usual_rows
        reasons = ["Checks have flagged rows."] if report.flags else []
        if self._step.job.incremental:  # how much has changed is no sign of anything
            return reasons
        if not report.rows_read:
            return ["Nothing was extracted."]
        if usual >= _FEW_ROWS and 100 * report.rows_read < usual * (100 - self._alarms.fall_percent):
            reasons.append(f"The number of rows read fell from {usual:,} in the last load to {report.rows_read:,}.")
        return reasons

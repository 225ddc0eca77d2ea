"""Puts together what an incremental job needs for one run."""

from collections.abc import Sequence

from connections.connectors.base.control import Control
from connections.connectors.base.source import Values
from connections.connectors.base.target import Action, Target
from connections.connectors.registry import inspect_query
from jobs.engine.companions import Companion
from jobs.engine.feeds import Found, SourceFeed
from jobs.engine.fingerprints import digest_of, of_extraction, of_transforms
from jobs.engine.flow.flow import Flow
from jobs.engine.incremental.by_column import ColumnReader
from jobs.engine.incremental.by_log import LogReader
from jobs.engine.incremental.layout import CursorColumns
from jobs.engine.incremental.records import Spelling
from jobs.engine.incremental.sharing import Sharing
from jobs.engine.incremental.tracking import Tracking
from jobs.engine.job_parameters import values_for
from jobs.engine.replacing import KeyRemoval, Wholeness
from jobs.engine.report import Report
from jobs.engine.step import Step


class IncrementalLoad:
    def __init__(
        self,
        step: Step,
        flow: Flow,
        target: Target,
        runs: Sequence[Values],
        values: Values,
        control: Control,
        report: Report,
    ) -> None:
        job, action = step.job, step.parameter_set.action
        assert job.incremental
        self._step, self._options, self._control, self._report = step, job.incremental, control, report
        self._columns = CursorColumns.of(job, step.library, flow.columns) if job.incremental.cursor else None
        self._noun = "record" if self._columns else inspect_query(job.text, step.source).record_noun
        is_key = bool(self._columns and self._columns.is_key)
        self._updates_in_place = bool(self._columns and self._columns.has_one_key) and action is Action.MERGE
        own = [job.key, action, job.incremental.cursor, job.incremental.record, job.incremental.parameter]
        definition = of_extraction(job, step.source, step.surroundings.zone.key, runs)
        definition |= of_transforms(job, step.library, values)
        definition["the key, the action or the cursor"] = digest_of([*own, job.delivery and job.delivery.label])
        spelling = Spelling(step.key, flow.builder.hides_values)
        record = [[each.column, each.type] for each in self._columns.record] if self._columns else self._noun
        naming = digest_of([record, flow.builder.hides_values]) if is_key or action is Action.MERGE else ""
        sharing = Sharing(step.destination.load, step.key, naming)
        self.tracking = Tracking(step, target, definition, spelling, self._updates_in_place, sharing, control, report)
        flow.gets_all_rows = self.tracking.findings.is_full
        self.companions: list[Companion] = [self.tracking]
        if step.tolerates_rejects and not self._updates_in_place:
            self.companions.insert(0, Wholeness("tracked", self._noun))
        # Such as when a record moves over from another parameter set.
        if is_key and action is Action.REPLACE:
            self.companions.append(KeyRemoval(job.key))

    def read(self, feed: SourceFeed) -> Found:
        mapping = self._step.job.mapping
        if self._columns is None:
            return self.tracking.read(LogReader(feed, mapping, self._options, self._noun))
        whole = not self._updates_in_place
        return self.tracking.read(ColumnReader(feed, self._another_feed, mapping, self._options, self._columns, whole))

    @property
    def keeps_order(self) -> bool:
        """Whether the rows are just those that the job's own feed gave."""
        return self._columns is None or self.tracking.findings.is_full

    def _another_feed(self, text: str, runs: Sequence[Values]) -> SourceFeed:
        step = self._step
        shape = inspect_query(text, step.source)
        own = list({repr(each): each for each in (values_for(shape, values) for values in runs)}.values())
        return SourceFeed(step.source, text, own, step.surroundings, self._control, self._report.warn)

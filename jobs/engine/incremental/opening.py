"""Puts together what an incremental job needs for one run."""

from collections.abc import Sequence

from connections.connectors.base.control import Control
from connections.connectors.base.source import Values
from connections.connectors.base.target import Target
from connections.connectors.registry import inspect_query
from jobs.engine.companions import Companion
from jobs.engine.feeds import Found, SourceFeed
from jobs.engine.flow.flow import Flow
from jobs.engine.incremental.by_column import ColumnReader
from jobs.engine.incremental.by_log import LogReader
from jobs.engine.incremental.manner import Manner
from jobs.engine.incremental.reading import ChangeReader
from jobs.engine.incremental.start import Start
from jobs.engine.incremental.survey import Survey
from jobs.engine.incremental.tracking import Tracking
from jobs.engine.job_parameters import values_for
from jobs.engine.replacing import KeyRemoval, Wholeness
from jobs.engine.report import Report
from jobs.engine.step import Step


class IncrementalLoad:
    """It `keeps_order` if the rows are just those that the job's own feed gave."""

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
        self._step, self._target, self._control, self._report = step, target, control, report
        self._manner = manner = Manner.of(step, flow, runs, values)
        with target.recall() as memory:
            self._start = Start.recalled(memory, step, manner.definition)
        flow.gets_all_rows = is_full = bool(self._start.why_full)
        self.keeps_order = is_full or manner.columns is None
        self.tracking = Tracking(step, target, manner, self._start, report)
        self.companions: list[Companion] = [self.tracking]
        if step.tolerates_rejects and not manner.updates_in_place:
            self.companions.insert(0, Wholeness("tracked", manner.noun))
        # Such as when a record moves over from another parameter set.
        if manner.removes_by_key:
            self.companions.append(KeyRemoval(step.job.key))

    def read(self, feed: SourceFeed) -> Found:
        survey = Survey(self._reader(feed), self._start, self._target, self._manner.spelling, self._step.catch_up)
        self.tracking.survey = survey
        return survey.read(self._control, self._report)

    def _reader(self, feed: SourceFeed) -> ChangeReader:
        manner, mapping, options = self._manner, self._step.job.mapping, self._step.job.incremental
        assert options
        if manner.columns is None:
            return LogReader(feed, mapping, options, manner.noun)
        return ColumnReader(feed, self._another_feed, mapping, options, manner.columns, not manner.updates_in_place)

    def _another_feed(self, text: str, runs: Sequence[Values]) -> SourceFeed:
        step = self._step
        shape = inspect_query(text, step.source)
        own = list({repr(each): each for each in (values_for(shape, values) for values in runs)}.values())
        return SourceFeed(step.source, text, own, step.surroundings, self._control, self._report.warn)

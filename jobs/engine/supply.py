"""Where a step's rows come from: its source, or a copy of what that gave."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from itertools import chain, islice
from typing import Any

from connections.connectors.base.control import Control, read_ahead
from connections.connectors.base.source import Values
from connections.connectors.base.spool import Spool
from connections.connectors.base.target import Action
from connections.connectors.registry import kind_named
from jobs.engine.feeds import Found, SourceFeed, bound_to
from jobs.engine.keeping import encoding
from jobs.engine.keeping.encoding import Head
from jobs.engine.keeping.options import Copy, Phase
from jobs.engine.report import Report
from jobs.engine.step import Step


class Supply(ABC):
    """Closing it stops its `control`, and so the threads that read ahead."""

    control: Control

    @property
    @abstractmethod
    def awaits_commit(self) -> bool: ...

    @abstractmethod
    def extract(self) -> None:
        """Takes all rows now, so that `read` can be asked again and again."""

    @abstractmethod
    def read(self) -> Found: ...

    @abstractmethod
    def set_aside(self) -> None:
        """Before a pause."""

    def note_rejects(self, rows: Sequence[int | None]) -> None:  # noqa: B027
        pass

    @abstractmethod
    def follow_up(self) -> Any: ...

    @abstractmethod
    def close(self) -> None: ...


class FromSource(Supply):
    def __init__(self, step: Step, runs: Sequence[Values], control: Control, report: Report) -> None:
        self._step, self._report = step, report
        self.feed = SourceFeed(step.source, step.job.text, runs, step.surroundings, control, report.warn)
        self.control, self._source = self.feed.control, self.feed.source
        action = step.parameter_set.action
        # What an incremental job left out would fall behind its cursor.
        adds_rows = (action is Action.KEEP or action.needs_key) and not step.job.incremental
        self._source.take_up(adds_rows=adds_rows, loaded=step.loaded)
        self._spool: Spool | None = None

    @property
    def awaits_commit(self) -> bool:
        return self._source.awaits_commit

    def extract(self) -> None:
        if self._spool:
            return
        step, report, earlier = self._step, self._report, len(self._report.warnings)
        (self._bound, batches), self._spool = self.read(), Spool()
        for batch in read_ahead([batches], self.control):
            self._spool.append(encoding.of_extracted(batch))
            report.rows_read += len(batch)
        self._warnings = report.warnings[earlier:]
        if step.keeper and step.keeps(Phase.EXTRACTED):
            step.keeper.keep(Phase.EXTRACTED, self._chunks(), report.rows_read)
        # The flow counts them again.
        report.rows_read = 0

    def _chunks(self) -> Iterable[bytes]:
        head = Head(self._warnings, self.feed.shape, self.follow_up(), awaits_commit=self.awaits_commit)
        return chain([head.to_bytes()], self._spool or ())

    def read(self) -> Found:
        if self._spool:
            return self._bound, map(encoding.extracted, self._spool)
        return self.noting_unmapped(self.feed.read(self._step.job.mapping))

    def noting_unmapped(self, found: Found) -> Found:
        if self.feed.unmapped:
            self._report.warn(f"Not loaded, because the mapping leaves them out: {', '.join(self.feed.unmapped)}.")
        return found

    def set_aside(self) -> None:
        if self._spool and self._step.keeper:
            self._step.keeper.set_aside(self._chunks())

    def note_rejects(self, rows: Sequence[int | None]) -> None:
        self._source.note_rejects(rows)

    def follow_up(self) -> Any:
        return self._source.follow_up()

    def close(self) -> None:
        self.feed.close()
        if self._spool:
            self._spool.close()


class FromCopy(Supply):
    def __init__(self, step: Step, copy: Copy, control: Control, report: Report) -> None:
        self._step, self._copy, self._report = step, copy, report
        self.control = Control(control.notes)
        self._watching = ExitStack()
        self._watching.enter_context(control.on_stop(self.control.stop))
        self._head = Head.from_bytes(next(iter(copy.chunks())))
        for warning in self._head.warnings:
            report.warn(warning)

    @property
    def awaits_commit(self) -> bool:
        return self._head.awaits_commit

    def extract(self) -> None:
        pass

    def read(self) -> Found:
        assert self._head.shape
        return bound_to(self._step.job.mapping, self._head.shape), map(
            encoding.extracted, islice(self._copy.chunks(), 1, None)
        )

    def set_aside(self) -> None:
        """Kept rows too, as they may be replaced or expire during the pause."""
        if self._step.keeper:
            self._step.keeper.set_aside(self._copy.chunks())

    def follow_up(self) -> Any:
        source_class = kind_named(self._step.source.type).source_class
        return self._head.follow_up and source_class.revived(self._head.follow_up, bool(self._report.rows_rejected))

    def close(self) -> None:
        self.control.stop()
        self._watching.close()

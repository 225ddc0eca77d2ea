"""A job's transformed rows as the bytes of an answer. Nothing is loaded."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from itertools import chain, islice
from typing import Any

import pyarrow as pa

from connections.connectors.base.batch import Batch
from connections.connectors.base.control import read_ahead, stoppable
from connections.connectors.base.options import ConnectionDefinition
from connections.connectors.base.source import Values
from connections.connectors.base.target import TargetColumn
from connections.connectors.files.writing.writer import FilePlan, streamed
from jobs.engine.definitions import JobDefinition
from jobs.engine.feeds import SourceFeed
from jobs.engine.flow.opening import Occasion, opened_flow
from jobs.engine.flow.tally import Tally
from jobs.engine.provisional import with_a_mapping
from jobs.engine.report import Report

_ROWS_AT_ONCE = 5000

Rows = tuple[list[TargetColumn], Iterator[pa.Table]]


@contextmanager
def opened_rows(
    job: JobDefinition, source: ConnectionDefinition, runs: Sequence[Values], occasion: Occasion, report: Report
) -> Iterator[Rows]:
    """Entered once the first rows are there, or it is known that there are none. Leaving ends the read."""
    control = occasion.control
    new_feed = partial(SourceFeed, source, job.text, runs, occasion.surroundings, control, report.warn)
    recipe = with_a_mapping(job.recipe, new_feed)
    with ExitStack() as resources:
        flow = resources.enter_context(opened_flow(recipe, occasion, error_limit=report.error_limit))
        flow.start()
        feed = resources.enter_context(closing(new_feed()))
        bound, batches = stoppable(lambda: feed.read(recipe.mapping), control)
        items = resources.enter_context(closing(read_ahead([flow.run(bound, batches)], feed.control)))
        resources.callback(feed.control.stop)
        tables = _counted(items, report)
        first = list(islice(tables, 1))
        yield [TargetColumn(each.name, each.type) for each in flow.columns], chain(first, tables)


def _counted(items: Iterable[Batch | Tally], report: Report) -> Iterator[pa.Table]:
    for item in items:
        if isinstance(item, Tally):
            report.take(item)
        else:
            report.rows_loaded += len(item)
            yield from (item.data[start : start + _ROWS_AT_ONCE] for start in range(0, len(item), _ROWS_AT_ONCE))
    report.check_totals(report.rows_loaded)


def summary_of(report: Report) -> dict[str, Any]:
    """It holds no value of a row."""
    return {
        "rows_read": report.rows_read,
        "rows_sent": report.rows_loaded,
        "rows_rejected": report.rows_rejected,
        "rows_filtered": report.rows_filtered,
        "reject_reasons": [{"reason": str(reason), "rows": rows} for reason, rows in report.causes.most_common(100)],
        "warnings": report.all_warnings,
    }


def as_json(columns: list[TargetColumn], tables: Iterable[pa.Table], report: Report) -> Iterator[bytes]:
    """The document is closed only after the last row, so a part of it is not valid JSON."""
    described = [{"name": each.name, "type": str(each.type)} for each in columns]
    yield b'{"columns": %b, "rows": [' % json.dumps(described).encode()
    separator = b"\n"
    for lines in filter(None, streamed(FilePlan("rows.jsonl", columns), tables)):
        yield separator + lines[:-1].replace(b"\n", b",\n")
        separator = b",\n"
    yield b"\n], %b\n" % json.dumps(summary_of(report))[1:].encode()


def as_csv(columns: list[TargetColumn], tables: Iterable[pa.Table]) -> Iterator[bytes]:
    return streamed(FilePlan("rows.csv", columns), tables)

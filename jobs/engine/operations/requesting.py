"""Matches rows with the records that an API gives for their keys."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from connections.connectors.base.control import Control
from connections.connectors.base.errors import StepError
from connections.connectors.base.json_records import RecordDecoder, describe_records
from connections.connectors.rest.finding import Finder, Finding, Key
from connections.connectors.rest.options import RestConnection
from connections.connectors.rest.rows import json_values
from jobs.engine.binding import bind
from jobs.engine.flow.columns import columns_of
from jobs.engine.flow.parts import Operation
from jobs.engine.flow.sheet import Fault, Sheet, rows_in
from jobs.engine.mapper import Mapper
from jobs.engine.operations.joining import MULTIPLIED, Matching, Unmatched, failure_of
from jobs.engine.report import Reason

if TYPE_CHECKING:
    from jobs.engine.transforms.rest_lookup import RestLookup

# Whole records are let go once this much of them has been mapped.
_GROUP_BYTES = 4 * 2**20
_NO_OBJECT = "has a match that is not a JSON object"


class _Record(NamedTuple):
    """`place` counts among the records of one sheet. `values` are by the mapping's columns."""

    place: int
    values: tuple[Any, ...]
    faults: list[Reason]


@dataclass
class _Answers:
    """For one sheet. `chunks` has the mapped records, and `places` says which of them each row takes."""

    places: list[int | None]
    chunks: list[Sheet] = field(default_factory=list)
    details: dict[Reason, dict[int, str]] = field(default_factory=lambda: defaultdict(dict))


class Requesting(Operation):
    def __init__(self, lookup: RestLookup, matching: Matching) -> None:
        self._lookup, self._matching = lookup, matching
        self._unmatched = Unmatched(self, lookup.unmatched, matching.key)
        self._columns = columns_of(lookup.mapping)
        self._resources = ExitStack()
        self._has_asked = self._has_records = False

    def start(self) -> None:
        lookup, context = self._lookup, self.context
        shape = describe_records([])
        bound = bind(lookup.mapping, shape)
        self._decoder = RecordDecoder(shape, [each.pick for each in bound])
        self._mapper = Mapper(bound, self._columns, context.zone)
        connection, control = context.library.connections[lookup.connection], Control(context.control.notes)
        assert isinstance(connection, RestConnection)
        names = [other.name for _, other in self._matching.pairs]
        self._finder = Finder(connection, lookup.request, names, context.parameters, lookup.requests_at_once, control)
        self._resources.enter_context(closing(self._finder))
        self._resources.callback(control.stop)
        self._resources.enter_context(context.control.on_stop(control.stop))

    def apply(self, sheet: Sheet) -> None:
        key, results = self._matching.key, [result for result, _ in self._matching.added]
        values = list(zip(*(json_values(sheet[each], each.type.kind) for each in key), strict=True))
        rows_of: dict[Key, list[int]] = defaultdict(list)
        for row in rows_in(sheet.usable(*key)):
            if None not in values[row]:
                rows_of[values[row]].append(row)
        self._has_asked |= bool(rows_of)
        answers = _Answers([None] * len(sheet))
        try:
            for group in _grouped(self._finder.find(list(rows_of))):
                self._take([(rows_of[each], finding) for each, finding in group], sheet, answers)
        except StepError as error:
            raise failure_of(self.measure, "could not look its rows up", error) from None
        places = pa.array(answers.places, pa.int64())
        for result, other in self._matching.added:
            sheet[result] = pa.concat_arrays([chunk[other] for chunk in answers.chunks]).take(places)
        for reason, details in answers.details.items():
            spoilt: Sequence[int | None] = [result.number for result in results]
            sheet.faults += [Fault(sorted(details), reason, number, details) for number in spoilt or [None]]
        is_rejected = sheet.mask(row for details in answers.details.values() for row in details)
        self._unmatched.handle(sheet, pc.or_(places.is_valid(), is_rejected), results)

    def _take(self, group: Sequence[tuple[list[int], Finding]], sheet: Sheet, answers: _Answers) -> None:
        records = self._mapped([record for _, finding in group for record in finding.records], answers)
        compared = [(own, other) for own, other in self._matching.pairs if other.number < len(self._columns)]
        for rows, finding in group:
            given = [next(records) for _ in finding.records]
            wanted = [(other.number, sheet[own][rows[0]].as_py()) for own, other in compared]
            # A search may also give records that only resemble the key.
            matches = [each for each in given if each.faults or all(each.values[n] == value for n, value in wanted)]
            reasons = [reason for each in matches for reason in each.faults]
            if finding.cause:
                reasons = [self._unmatched.reason(finding.cause)]
            elif not reasons and len({each.values for each in matches}) > 1:
                reasons = [self._unmatched.reason(MULTIPLIED)]
            for reason in reasons:
                answers.details[reason] |= dict.fromkeys(rows, self._finder.explanation_of(finding))
            if matches and not reasons:
                for row in rows:
                    answers.places[row] = matches[0].place

    def _mapped(self, records: Sequence[bytes], answers: _Answers) -> Iterator[_Record]:
        self._has_records |= bool(records)
        first = sum(map(len, answers.chunks))
        mapped = self._mapper.map(self._decoder.decode(b"[%b]" % b",".join(records)))
        mapped.as_found = {}
        answers.chunks.append(mapped)
        faults = defaultdict(list)
        for fault in mapped.faults:
            column, cause = fault.reason
            reason = Reason(column, f"{cause}, in {self.measure}") if column else self._unmatched.reason(_NO_OBJECT)
            for row in fault.rows:
                faults[row].append(reason)
        values = zip(*(mapped[column].to_pylist() for column in self._columns), strict=True)
        return (_Record(first + row, each, faults[row]) for row, each in enumerate(values))

    def finish(self) -> None:
        self._unmatched.report()
        if self._has_records:
            self._decoder.require_keys(self._lookup.request.optional_columns, f"No record of {self.measure}")
        elif self._has_asked:
            self.context.warn(f"{self.measure.who} found nothing for any row. Check the path of its request.")

    def close(self) -> None:
        self._resources.close()


def _grouped(findings: Iterable[tuple[Key, Finding]]) -> Iterator[list[tuple[Key, Finding]]]:
    """There is always a last group, which may be empty."""
    group, size = [], 0
    for key, finding in findings:
        group.append((key, finding))
        if (size := size + sum(map(len, finding.records))) >= _GROUP_BYTES:
            yield group
            group, size = [], 0
    yield group

"""A run of operations that work row by row. At its end, each row goes on, or is accounted for."""

import pickle
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from connections.connectors.base.batch import Batch
from connections.connectors.base.spool import Spool
from jobs.engine.flow.columns import Column
from jobs.engine.flow.context import Context
from jobs.engine.flow.parts import Operation
from jobs.engine.flow.sheet import WHOLE_ROW, Fault, Sheet, only
from jobs.engine.flow.tally import SetAside, Tally
from jobs.engine.key_texts import spelt


class Checkpoint(Operation):
    """Before or after a transform. Its rows are counted last, as a second look may yet reject some."""

    def __init__(self, columns: Sequence[Column], is_after: bool) -> None:
        self._columns, self._is_after = columns, is_after

    def apply(self, sheet: Sheet) -> None:
        sheet.notes[id(self)] = sheet.live, len(sheet.faults)

    def count(self, sheet: Sheet) -> None:
        live, faults_so_far = sheet.notes[id(self)]
        sound = sheet.without(live, sheet.faults[:faults_so_far])
        if self._is_after:
            self.measure.rows_out += sound.true_count
        else:
            self.measure.rows_in += sound.true_count
        if watch := self.context.watch:
            rows = pa.table({column.name: sheet[column] for column in self._columns})
            watch(self.measure, self._is_after, self._columns, rows.filter(sound))


class Segment:
    """A reject is `shown` with these columns. Where the job hides values, only those `for_the_target` go there."""

    def __init__(self, context: Context, columns: Iterable[Column]) -> None:
        self._context = context
        self.operations: list[Operation] = []
        self.shown = {column.name: column for column in columns}
        self.for_the_target: Sequence[Column] | None = None
        self.results: Mapping[str, Column] = {}
        # Fields of each row's identity, and the columns that give them where it has all of those.
        self.keys: dict[str, Sequence[Column]] = {}

    def run(self, upstream: Iterable[Sheet | Batch | Tally]) -> Iterator[Batch | Tally]:
        looks_twice = any(operation.needs_all_rows for operation in self.operations)
        limit, faulty = self._context.error_limit, 0
        with closing(Spool()) as spool:
            for sheet in self._as_sheets(upstream):
                if isinstance(sheet, Tally):
                    yield sheet
                    continue
                for operation in self.operations:
                    with operation.measure.timed():
                        operation.apply(sheet)
                if not looks_twice:
                    yield from self._conclude(sheet)
                    continue
                rows = len({row for fault in sheet.faults for row in fault.rows})
                sheet.as_found = sheet.as_found if rows else {}
                spool.append(pickle.dumps(sheet, pickle.HIGHEST_PROTOCOL))
                # The step is bound to fail, so the rest need not be read.
                if limit is not None and (faulty := faulty + rows) > limit:
                    break
            for sheet in map(pickle.loads, spool):
                for operation in self.operations:
                    with operation.measure.timed():
                        operation.revise(sheet)
                yield from self._conclude(sheet)
        for operation in self.operations:
            operation.finish()

    def _as_sheets(self, upstream: Iterable[Sheet | Batch | Tally]) -> Iterator[Sheet | Tally]:
        most = min((operation.most_rows for operation in self.operations), default=Operation.most_rows)
        for item in upstream:
            sheet = Sheet.of(item) if isinstance(item, Batch) else item
            yield from sheet.cut(most) if isinstance(sheet, Sheet) and len(sheet) > most else [sheet]

    def _conclude(self, sheet: Sheet) -> Iterator[Batch | Tally]:
        for operation in self.operations:
            if isinstance(operation, Checkpoint):
                operation.count(sheet)
        for field, key in self.keys.items():
            if all(column.id in sheet.values for column in key):
                others = sheet.identity.select([name for name in sheet.identity.column_names if name != field])
                sheet.identity = others.append_column(field, spelt([sheet[column] for column in key]))
        sound = sheet.without(pa.repeat(True, len(sheet)), sheet.faults)
        kept = pc.and_not(pc.and_(sheet.live, sound), sheet.unchanged)
        flagged = self._set_aside(sheet, sheet.flags, kept)
        yield Tally(
            rows_filtered=pc.and_(sheet.filtered, sound).true_count,
            rows_unchanged=pc.and_(sheet.unchanged, sound).true_count,
            rejected=self._set_aside(sheet, sheet.faults, None),
            flagged=None if self._context.rejects_flagged else flagged,
        )
        if flagged and self._context.rejects_flagged:
            kept = sheet.without(kept, sheet.flags)
            yield Tally(rejected=replace(flagged, is_excused=True))
        if kept.true_count:
            # A count of rows needs no column, and a table with none cannot be filtered.
            data = pa.table({name: sheet[column] for name, column in self.results.items()} or {"": sheet.live})
            batch = Batch(data, sheet.identity)
            yield batch.filter(kept) if kept.false_count else batch

    def _set_aside(self, sheet: Sheet, faults: Sequence[Fault], among: pa.Array | None) -> SetAside | None:
        reasons, details = defaultdict(list), dict[int, str]()
        for fault in faults:
            details = {**fault.details, **details}
            for row in fault.rows:
                reasons[row].append(fault.reason)
        rows = pa.array(sorted(reasons), pa.int64())
        rows = rows if among is None else rows.filter(among.take(rows))
        if not len(rows):
            return None
        values = sheet.values | sheet.as_found
        shown = for_the_target = pa.table({name: values[column.id].take(rows) for name, column in self.shown.items()})
        if self.for_the_target is not None:
            # In a line that has slipped, any column may hold what another is to hide. So it may in a filtered row.
            slipped = [each for each in faults if each.spoils == WHOLE_ROW]
            is_whole = sheet.without(pc.invert(sheet.filtered), slipped)
            present = [column for column in self.for_the_target if column.id in sheet.values]
            harmless = {column.name: only(sheet[column], is_whole).take(rows) for column in present}
            for_the_target = pa.table(harmless) if harmless else shown.select([])
        listed = rows.to_pylist()
        return SetAside(
            [list(dict.fromkeys(reasons[row])) for row in listed],
            Batch(shown, sheet.identity.take(rows)),
            for_the_target,
            [details.get(row, "") for row in listed] if details else (),
        )

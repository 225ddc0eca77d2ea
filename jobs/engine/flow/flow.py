"""Takes batches from a source through the mapping and the transforms."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, cast

from connections.connectors.base.batch import Batch, SourceBatch
from connections.connectors.base.target import TargetColumn
from jobs.engine.binding import BoundColumn
from jobs.engine.flow.builder import Builder
from jobs.engine.flow.columns import Column, columns_of
from jobs.engine.flow.context import Context
from jobs.engine.flow.parts import Measure, Part, Stage
from jobs.engine.flow.segment import Segment
from jobs.engine.flow.sheet import Sheet
from jobs.engine.flow.tally import Tally
from jobs.engine.mapper import Mapper
from jobs.engine.operations.formulas import with_evaluations
from jobs.engine.operations.holding import Query
from jobs.engine.operations.storing import Store
from jobs.engine.operations.uniqueness import Merge
from jobs.engine.transforms.library import Recipe
from projects.problems import InvalidDefinition


class Flow:
    """`build` it, then `aim` it at a table if there is one, `start` it and `run` it, once."""

    def __init__(self, recipe: Recipe, context: Context) -> None:
        self._context, self._recipe = context, recipe
        self.mapped = columns_of(recipe.mapping)
        self.builder = Builder(context, self.mapped)
        self.measures = self.builder.measures
        # A few changed rows can well lack the values of a column.
        self.gets_all_rows = True

    def build(self) -> None:
        """Raises `InvalidDefinition`, or `Unknown` where the flow is only being checked."""
        builder = self.builder
        self._recipe.build(builder)
        self.columns: list[Column] = list(builder.columns)
        if leaks := [column.leak for column in self.columns if column.leak]:
            raise InvalidDefinition(dict.fromkeys(leaks))
        builder.segment.results = {column.name: column for column in self.columns}
        for segment in self._segments:
            segment.for_the_target = self.columns if builder.hides_values else None

    def end_with(self, stage: Stage) -> None:
        """One that changes no row, before `aim`."""
        builder = self.builder
        builder.add_stage(stage, self.columns)
        builder.segment.results = {column.name: column for column in self.columns}
        builder.segment.for_the_target = self.columns if builder.hides_values else None

    def aim(self, stored: Sequence[TargetColumn], merges: bool) -> None:
        builder = self.builder
        fitted = [builder.new(each.name, wanted.type, each) for each, wanted in zip(self.columns, stored, strict=True)]
        for each in zip(self.columns, fitted, stored, strict=True):
            builder.add(Store(*each))
        if merges:
            builder.add(Merge(fitted, stored))
        builder.segment.results = {column.name: column for column in fitted}

    def identify(self, field: str, key: Sequence[str]) -> None:
        """Each row's identity gets this `field`, a reject's too if it has come as far as these columns."""
        by_name = {column.name: column for column in self.columns}
        for segment in self._segments:
            segment.keys[field] = [by_name[name] for name in key]

    def start(self) -> None:
        for segment in self._segments:
            segment.operations = with_evaluations(segment.operations, self._context.fuses)
        for part in self._parts():
            with part.measure.timed():
                part.start()

    def run(self, bound: Sequence[BoundColumn], batches: Iterable[SourceBatch]) -> Iterator[Batch | Tally]:
        """A tally comes before the batch that it is about."""
        return self.resume(self._sheets(bound, batches))

    def resume(self, mapped: Iterator[Sheet | Batch | Tally]) -> Iterator[Batch | Tally]:
        stream: Any = mapped
        for section in self.builder.sections:
            stream = section.run(stream)
        return cast(Iterator[Batch | Tally], stream)

    def close(self) -> None:
        for part in self._parts():
            part.close()

    def _sheets(self, bound: Sequence[BoundColumn], batches: Iterable[SourceBatch]) -> Iterator[Sheet | Tally]:
        """With no batch, nothing need be `bound`."""
        mapper = None
        for batch in filter(len, batches):
            mapper = mapper or Mapper(bound, self.mapped, self._context.zone)
            sheet = mapper.map(batch)
            yield Tally(rows_read=len(batch))
            yield sheet
        if mapper and self.gets_all_rows and (empty := mapper.empty_columns):
            self._context.warn(f"No row has a value in: {', '.join(empty)}.")

    @property
    def waits_for_all_rows(self) -> bool:
        """Whether the source has been read by the time that the first batch comes out."""
        return any(part.needs_all_rows for part in self._parts())

    @property
    def made_of_nothing(self) -> Measure | None:
        """After the run: a transform that gave rows, such as a count of 0, when the source had no sound one."""
        return next((part.measure for part in self._parts() if isinstance(part, Query) and part.is_of_nothing), None)

    @property
    def _segments(self) -> list[Segment]:
        return [section for section in self.builder.sections if isinstance(section, Segment)]

    def _parts(self) -> Iterator[Part]:
        for section in self.builder.sections:
            yield from section.operations if isinstance(section, Segment) else [section]

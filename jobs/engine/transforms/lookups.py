"""The transforms that match rows with those of a second query."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from connections.connectors.base.types import Kind
from jobs.engine.asking import shape_for
from jobs.engine.flow.columns import Column, columns_of, common_type
from jobs.engine.mapping import MAX_COLUMNS, MappedColumn
from jobs.engine.transforms.base import (
    ColumnName,
    Reading,
    as_list,
    short_for,
)
from projects.definition import Name, refuse_repeats
from projects.problems import InvalidDefinition, one_of

if TYPE_CHECKING:
    from jobs.engine.flow.builder import Builder
    from jobs.engine.operations.joining import Matching


def _paired(written: Any) -> Any:
    return {name: name for name in as_list(written)} if isinstance(written, str | list) else written


class _Matching(Reading):
    match: Annotated[dict[ColumnName, Name], BeforeValidator(_paired)] = Field(
        min_length=1,
        max_length=16,
        description="Each column of the rows with its counterpart. A list of names will do where they are the same.",
    )
    mapping: list[Annotated[MappedColumn, short_for("column")]] = Field(
        [],
        max_length=MAX_COLUMNS,
        description="The second query's typed columns. All but the matched ones are added. Left out: made at each run.",
    )

    def matching(self, builder: Builder) -> Matching:
        """Its new columns are not yet `put`."""
        from jobs.engine.operations.joining import Matching

        key = [builder.column(name, "match", name) for name in sorted(self.match)]
        mapping = self._checked_mapping(builder, key)
        others = {column.name: column for column in columns_of(mapping)}
        pairs = []
        for own in key:
            wanted = self.match[own.name]
            if not (other := others.get(wanted)):
                builder.refuse(f'The second query has no column "{wanted}".{one_of(wanted, others)}', "match", own.name)
            if common_type([own.type, other.type]) is None:
                builder.refuse(
                    f'"{own.name}" is of the type {own.type}, and the second query\'s "{wanted}" of {other.type}. '
                    "Map or convert one of them to the other's type.",
                    "match",
                    own.name,
                )
            pairs.append((own, other))
        added = [
            (
                replace(
                    builder.new(other.name, other.type, *key).apart(), indexed=other.indexed, comment=other.comment
                ),
                other,
            )
            for other in others.values()
            if other.name not in self.match.values()
        ]
        return Matching(self, mapping, pairs, added)

    def put_added(self, builder: Builder, matching: Matching) -> None:
        for column, other in matching.added:
            builder.put(column, *(("mapping", other.number, "column") if self.mapping else ()), replaces=False)

    def _checked_mapping(self, builder: Builder, key: Sequence[Column]) -> Sequence[MappedColumn]:
        from jobs.engine.flow.builder import Unknown
        from jobs.engine.operations.joining import second_feed

        check_reading(builder, self, self.mapping)
        if self.mapping:
            return self.mapping
        if builder.context.feed is None:
            raise Unknown("It has no mapping, so its columns are found at each run.")
        with second_feed(builder.context, builder.measure, self) as feed:
            mapping, has_rows = feed.suggest()
        # Many databases keep a UUID as text, and where there was no row nothing tells a type.
        own_types = {self.match[own.name]: own.type for own in key if own.type.kind is Kind.UUID or not has_rows}
        return [each.model_copy(update={"type": str(own_types.get(each.column, each.type))}) for each in mapping]


def check_reading(builder: Builder, reading: Reading, mapping: Sequence[MappedColumn]) -> None:
    connections = builder.context.library.connections
    if reading.connection not in connections:
        known = one_of(reading.connection, connections)
        builder.refuse(f'There is no connection named "{reading.connection}".{known}', "connection")
    try:
        refuse_repeats([each.column for each in mapping], "column", "a column")
    except ValueError:
        builder.refuse("Two columns have the same name.", "mapping")
    try:
        shape_for(reading, connections[reading.connection], mapping, "connection")
    except InvalidDefinition as error:
        raise InvalidDefinition(problem.within(*builder.measure.location) for problem in error.problems) from None


class Lookup(_Matching):
    """Adds the columns of the one matching row of a second query. A row with several different matches is rejected."""

    example = """{kind: lookup, connection: warehouse, query: "SELECT code, name FROM wards", match: {ward: code}}"""

    unmatched: Literal["keep", "reject", "filter"] = Field(
        "keep", description="For a row with no match. With `keep`, the new columns are null and the report counts it."
    )

    def build(self, builder: Builder) -> None:
        from jobs.engine.operations import joining

        matching = self.matching(builder)
        builder.add(joining.Lookup(matching, self.unmatched))
        self.put_added(builder, matching)


class Join(_Matching):
    """Makes a row for each matching row of a second query, with its columns added."""

    example = """{kind: join, connection: warehouse, query: "SELECT ehr_id, icd FROM diagnoses", match: [ehr_id]}"""

    unmatched: Literal["keep", "filter"] = Field(
        "keep", description="For a row with no match. `keep` makes it a left join, and `filter` an inner one."
    )

    def build(self, builder: Builder) -> None:
        from jobs.engine.operations import joining

        matching = self.matching(builder)
        builder.add_stage(joining.Join(matching, self.unmatched == "keep"), builder.carried)
        self.put_added(builder, matching)

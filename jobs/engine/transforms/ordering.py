"""The transforms that need all rows, and change none."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import BeforeValidator, Field, model_validator

from connections.connectors.base.types import ColumnType, Kind
from jobs.engine.flow.columns import Column
from jobs.engine.mapping import MAX_COLUMNS
from jobs.engine.transforms.base import (
    ColumnName,
    ColumnNames,
    Transform,
    as_list,
)
from projects.definition import Definition

if TYPE_CHECKING:
    from jobs.engine.flow.builder import Builder


class Distinct(Transform):
    """Keeps the first of the rows that agree. The others count as filtered."""

    example = "{kind: distinct, columns: [ehr_id]}"
    changes_columns = False

    columns: ColumnNames = Field(
        [], description="In which they agree. Left out: all. With only some, sort first to say which row is kept."
    )

    @property
    def crosses_records(self) -> bool:
        return True

    def build(self, builder: Builder) -> None:
        from jobs.engine.operations import ordering

        key = builder.named(self.columns, "columns") or builder.columns
        builder.add_stage(ordering.Distinct(_each_once(key)), builder.carried)


def _each_once(columns: Sequence[Column]) -> list[Column]:
    """Two names can stand for the same values."""
    return list({column.id: column for column in columns}.values())


class Order(Definition):
    column: ColumnName = Field(description="The column to sort by.")
    descending: bool = Field(False, description="Puts the highest value first.")

    @model_validator(mode="before")
    @classmethod
    def _as_in_sql(cls, written: Any) -> Any:
        if not isinstance(written, str):
            return written
        name, _, direction = written.strip().rpartition(" ")
        if name and direction.lower() in ("asc", "desc"):
            return {"column": name, "descending": direction.lower() == "desc"}
        return {"column": written}


class Sort(Transform):
    """Puts the rows in order. Nulls come last, text goes by its code points, and equal rows keep their order."""

    example = "{kind: sort, by: [ehr_id, taken_at desc]}"
    changes_columns = False

    by: Annotated[list[Order], BeforeValidator(as_list)] = Field(
        min_length=1, max_length=MAX_COLUMNS, description="Columns. A name will do, with `desc` after it if need be."
    )

    def build(self, builder: Builder) -> None:
        from jobs.engine.operations import ordering

        columns = builder.named([each.column for each in self.by], "by")
        descending = {column.id: each.descending for column, each in reversed(list(zip(columns, self.by, strict=True)))}
        size = builder.new("", ColumnType(Kind.INTEGER))
        key = _each_once(columns)
        builder.add_stage(ordering.Sort(key, [descending[each.id] for each in key], size), builder.carried)

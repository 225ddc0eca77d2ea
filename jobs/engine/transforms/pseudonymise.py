"""Keeps who a patient is from those who read the target."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from connections.connectors.base.types import ColumnType, Kind
from jobs.engine.flow.columns import Column
from jobs.engine.mapping import MAX_COLUMNS
from jobs.engine.transforms.base import (
    ColumnName,
    ColumnNames,
    OptionalColumn,
    Transform,
    as_list,
    short_for,
)
from projects.definition import Definition, invalid
from projects.problems import Problem

if TYPE_CHECKING:
    from jobs.engine.flow.builder import Builder


_DATES = (Kind.DATE, Kind.TIMESTAMP, Kind.LOCAL_TIMESTAMP)


class Masked(Definition):
    column: ColumnName = Field(description="It becomes text.")
    keep_first: int = Field(0, ge=0, le=100, description="How many characters stay at its start.")
    keep_last: int = Field(0, ge=0, le=100, description="How many stay at its end.")


class Pseudonymise(Transform):
    """Replaces identifiers by the project's pseudonyms, shifts each patient's dates, and masks values."""

    example = "{kind: pseudonymise, columns: [ehr_id], shift_dates: [taken_at]}"

    columns: ColumnNames = Field([], description="Each value becomes 32 hexadecimal digits, the same in every job.")
    shift_dates: ColumnNames = Field([], description="Moved back by 1 to 365 days, the same for all of one patient's.")
    patient: OptionalColumn = Field("", description="Whose dates they are. Left out: the one of `columns`.")
    mask: Annotated[list[Annotated[Masked, short_for("column")]], BeforeValidator(as_list)] = Field(
        [], max_length=MAX_COLUMNS, description="Replaced by ***. A name alone will do."
    )
    keep_clear: ColumnNames = Field(
        [], description="Columns that were computed from one of these, and may reach the target all the same."
    )

    @model_validator(mode="after")
    def _hides_each_once(self) -> Self:
        names = [*self.columns, *self.shift_dates, *(each.column for each in self.mask)]
        if not names:
            raise invalid(Problem(("columns",), "This field is required, or else shift_dates or mask."))
        if twice := next((name for name in names if [*names, *self.keep_clear].count(name) > 1), None):
            raise invalid(Problem((), f'"{twice}" is named twice.'))
        if self.shift_dates and not self.patient and len(self.columns) != 1:
            raise invalid(Problem(("patient",), "Say which column tells whose dates they are."))
        return self

    def build(self, builder: Builder) -> None:
        from jobs.engine.operations.hiding import Mask

        builder.hides_values = True
        builder.named(self.keep_clear, "keep_clear")
        hidden = [(each, self._pseudonym(builder, each, "columns")) for each in builder.named(self.columns, "columns")]
        hidden += self._shifted(builder, {clear.name: result for clear, result in hidden})
        for column, each in zip(builder.named([each.column for each in self.mask], "mask"), self.mask, strict=True):
            hidden.append((column, builder.new(column.name, ColumnType(Kind.STRING), column).apart()))
            builder.add(Mask(*hidden[-1], each.keep_first, each.keep_last))
        for clear, result in hidden:
            builder.put(replace(result, required=clear.required))
        for level in (*builder.hidden, builder.columns):
            level[:] = [self._judged(builder, column, [clear for clear, _ in hidden]) for column in level]

    def _pseudonym(self, builder: Builder, column: Column, field: str) -> Column:
        from jobs.engine.operations.hiding import PSEUDONYM_LENGTH, Pseudonym

        if column.is_pseudonym:
            builder.refuse(f'"{column.name}" is a pseudonym already. A second one would match no other job\'s.', field)
        result = builder.new(column.name, ColumnType(Kind.STRING, length=PSEUDONYM_LENGTH), column).apart()
        builder.add(Pseudonym(column, result))
        return replace(result, is_pseudonym=True)

    def _shifted(self, builder: Builder, pseudonyms: dict[str, Column]) -> list[tuple[Column, Column]]:
        from jobs.engine.operations.hiding import Shift

        dates = builder.named(self.shift_dates, "shift_dates")
        if not dates:
            return []
        for position, column in enumerate(dates):
            if column.type.kind not in _DATES:
                builder.refuse(f'"{column.name}" is of the type {column.type}, and no date.', "shift_dates", position)
        patient = builder.column(self.patient or self.columns[0], "patient")
        # By the pseudonym, so that it does not matter whether an earlier transform has made that.
        who = patient if patient.is_pseudonym else pseudonyms.get(patient.name) or self._pseudonym(builder, patient, "")
        pairs = [(column, builder.new(column.name, column.type, column, who).apart()) for column in dates]
        builder.add(Shift(who, patient.name, pairs))
        return pairs

    def _judged(self, builder: Builder, column: Column, hidden: Sequence[Column]) -> Column:
        """An age or a length of stay is what shifted dates are kept for, so a number may come from one."""
        for clear in hidden:
            is_harmless = column.type.kind is Kind.BOOLEAN or (
                column.type.kind.is_number and clear.name in self.shift_dates
            )
            if column.shares_values_with(clear) and not is_harmless and column.name not in self.keep_clear:
                message = (
                    f'The column "{column.name}" would give away what is hidden in "{clear.name}", as one is made from '
                    "the other or both from the same. Pseudonymise, mask or drop it, or list it in keep_clear."
                )
                return replace(column, leak=builder.problem(message, "keep_clear"))
        return column

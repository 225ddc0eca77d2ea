"""Rules that reject or flag rows."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from jobs.engine.report import Reason
from jobs.engine.transforms.base import (
    ColumnNames,
    Expression,
    Transform,
)
from projects.definition import invalid, printable
from projects.problems import Problem

if TYPE_CHECKING:
    from jobs.engine.flow.builder import Builder


class Check(Transform):
    """Rejects or flags the rows that break a rule, lack a value or are not unique. Every check is tried on each row."""

    example = """{kind: check, rule: "systolic BETWEEN 40 AND 300", message: Implausible pressure}"""
    changes_columns = False

    rule: Expression = Field("", description="A condition. A row fails where it is false, and passes where it is null.")
    required: ColumnNames = Field([], description="Columns that must not be null or blank.")
    unique: ColumnNames = Field([], description="Columns in which, together, no two rows agree. All such rows fail.")
    message: Annotated[str, AfterValidator(printable)] = Field(
        "", max_length=300, description="The reason that is shown, also in mail. So it should name no patient."
    )
    level: Literal["error", "warning"] = Field("error", description="An error rejects the row, a warning flags it.")

    @model_validator(mode="after")
    def _checks_something(self) -> Self:
        if not (self.rule or self.required or self.unique):
            raise invalid(Problem(("rule",), "This field is required, or else required or unique."))
        return self

    @property
    def crosses_records(self) -> bool:
        return bool(self.unique)

    def build(self, builder: Builder) -> None:
        from jobs.engine.operations.checking import Demand
        from jobs.engine.operations.uniqueness import Unique

        def reason(column: str | None, cause: str) -> Reason:
            return Reason(column, f"fails a check: {self.message.rstrip('.')}" if self.message else cause)

        rejects = self.level == "error"
        if self.rule:
            broken = reason(None, f"breaks the rule of {builder.measure}")
            builder.add(Demand(builder.condition(self.rule, "rule"), broken, rejects))
        for column in builder.named(self.required, "required"):
            builder.add(Demand(column, reason(column.name, "is empty, but it is required"), rejects, of_presence=True))
        if key := builder.named(self.unique, "unique"):
            builder.add(Unique(key, reason(None, f"has the same {', '.join(self.unique)} as another"), rejects))

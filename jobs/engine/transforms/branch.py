"""If and else."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from pydantic import Field

from jobs.engine.flow.columns import Column, common_type
from jobs.engine.transforms.base import (
    Expression,
    Transform,
)
from jobs.engine.transforms.registry import Transforms

if TYPE_CHECKING:
    from jobs.engine.flow.builder import Builder


class Branch(Transform):
    """Sends each row through one of two lists, and joins them again. A column that one side lacks is null there."""

    example = """{kind: branch, where: "unit = 'lb'", then: [{kind: derive, column: kg, expression: kg * 0.4536}]}"""

    where: Expression = Field(min_length=1, description="A condition. Where it is null, the row takes `else`.")
    then: Transforms = Field([], description="For the rows where it is true. Only transforms that work row by row.")
    otherwise: Transforms = Field([], alias="else", description="For the other rows.")

    @property
    def inner(self) -> Iterator[tuple[str, Sequence[Transform]]]:
        yield from (("then", self.then), ("else", self.otherwise))

    def with_inner(self, lists: Sequence[list[Transform]]) -> Transform:
        return self.model_copy(update={"then": lists[0], "otherwise": lists[1]})

    def build(self, builder: Builder) -> None:
        from jobs.engine.operations.branching import Else, Rejoin, Then

        condition = builder.condition(self.where, "where")
        then, before, was_in_branch = Then(condition), builder.columns, builder.is_in_branch
        builder.is_in_branch = True
        sides = []
        for operation, (field, transforms) in zip((then, Else(then)), self.inner, strict=True):
            builder.add(operation)
            builder.columns = list(before)
            builder.apply(transforms, field, label=field)
            sides.append({column.name: column for column in builder.columns})
        builder.is_in_branch, builder.columns = was_in_branch, []
        merged = []
        for name in sides[0] | sides[1]:
            pair = sides[0].get(name), sides[1].get(name)
            column = self._merged(builder, condition, [each for each in pair if each], all(pair))
            merged += [] if all(pair) and column.number == sides[0][name].number else [(*pair, column)]
            builder.put(column, replaces=False)
        builder.add(Rejoin(then, merged))

    def _merged(self, builder: Builder, condition: Column, sides: list[Column], is_on_both: bool) -> Column:
        if is_on_both and sides[0].number == sides[1].number:
            return replace(sides[0], leak=sides[0].leak or sides[1].leak)
        if (common := common_type([each.type for each in sides])) is None:
            types = " on one side and ".join(str(each.type) for each in sides)
            builder.refuse(f'"{sides[0].name}" is of the type {types} on the other. Convert it in one of them.')
        return replace(
            builder.new(sides[0].name, common, *sides, condition),
            required=is_on_both and all(each.required for each in sides),
            indexed=any(each.indexed for each in sides),
            comment=sides[0].comment or sides[-1].comment,
            is_pseudonym=all(each.is_pseudonym for each in sides),
        )

"""The lookup that asks an API for each key, where `lookup` reads all of a second query."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Annotated, Self

from pydantic import Field, model_validator

from connections.connectors.rest.request import RestQuestion
from jobs.engine.flow.columns import Column
from jobs.engine.mapping import MAX_COLUMNS, MappedColumn
from jobs.engine.transforms.base import short_for
from jobs.engine.transforms.lookups import Lookup, check_reading
from projects.definition import invalid
from projects.problems import Problem, one_of

if TYPE_CHECKING:
    from jobs.engine.flow.builder import Builder


class RestLookup(Lookup):
    """Asks a REST API once for each distinct value of some columns, and adds the fields of the record that it gives."""

    example = """{kind: rest_lookup, connection: registry, request: {path: /patients/$id}, match: {ehr_id: id},
 mapping: [{column: born, type: DATE}]}"""

    request: RestQuestion = Field(  # type: ignore[assignment]
        description="What to ask for. Each counterpart in `match` is a $name in it, and any other $name a parameter."
    )
    mapping: list[Annotated[MappedColumn, short_for("column")]] = Field(
        min_length=1,
        max_length=MAX_COLUMNS,
        description="The record's typed columns. One that is named like a counterpart is compared, and not added.",
    )
    requests_at_once: int = Field(4, ge=1, le=16, description="How many requests may be under way together.")

    @model_validator(mode="after")
    def _asks_by_the_key(self) -> Self:
        names = self.request.names
        for own, name in self.match.items():
            if name not in names:
                raise invalid(Problem(("match", own), f"The request has no ${name}.{one_of(name, names)}"))
        if len(set(self.match.values())) < len(self.match):
            raise invalid(Problem(("match",), "Two columns have the same counterpart."))
        return self

    def asks_of_the_run(self, parameters: Sequence[str]) -> Sequence[str]:
        return [name for name in parameters if name not in self.match.values()]

    def build(self, builder: Builder) -> None:
        from jobs.engine.feeds import WrittenFeed
        from jobs.engine.operations.requesting import Requesting

        if builder.context.feed:
            with closing(builder.context.feed(self)) as feed:
                if isinstance(feed, WrittenFeed):  # a saved test's rows stand in for the API
                    return super().build(builder)
            for name in self.asks_of_the_run(self.request.names):
                if name not in builder.context.parameters:
                    builder.refuse(f"The parameter {name} has no value. If it is a column, add it to match.", "request")
        matching = self.matching(builder)
        builder.add(Requesting(self, matching))
        return self.put_added(builder, matching)

    def _checked_mapping(self, builder: Builder, key: Sequence[Column]) -> Sequence[MappedColumn]:
        """A record need not repeat what it was asked for by."""
        check_reading(builder, self, self.mapping)
        mapped = {each.column for each in self.mapping}
        asked_by = [MappedColumn(column=self.match[own.name], type=str(own.type)) for own in key]
        return [*self.mapping, *(each for each in asked_by if each.column not in mapped)]

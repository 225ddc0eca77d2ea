"""A whole SELECT."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from pydantic import Field

from jobs.engine.flow.columns import Column
from jobs.engine.transforms.base import (
    SqlQuery,
    Transform,
)

if TYPE_CHECKING:
    from jobs.engine.flow.builder import Builder


class Sql(Transform):
    """Replaces the rows by the result of one SELECT over the table `rows`. A failure in it fails the step."""

    example = """{kind: sql, query: "SELECT *, avg(systolic) OVER (PARTITION BY ehr_id) AS usual FROM rows"}"""

    query: SqlQuery = Field(min_length=1, description="In DuckDB's SQL. It can read no other table.")

    def build(self, builder: Builder) -> None:
        from jobs.engine.flow.builder import Unknown
        from jobs.engine.operations.converting import Vet
        from jobs.engine.operations.holding import Query
        from jobs.engine.sandbox.guard import ROWS
        from jobs.engine.sandbox.types import quoted

        inspected, given = builder.inspect(self.query, False, "query"), list(builder.columns)
        if inspected.missing or not inspected.yields:
            raise Unknown(f"Its columns depend on the parameter {inspected.missing[0]}, which has no value yet.")
        results, listed, by_name = [], [], {column.name: column for column in given}
        for number, each in enumerate(inspected.yields):
            if each.name not in by_name and "(" in each.name:
                builder.refuse(f"Give {each.name[:100]} a name with AS.", "query")
            with builder.refusing("query"):
                results.append(_traced(builder.new(each.name, each.type, *given), by_name.get(each.name)))
            listed.append(each.converted(f"column{number}"))
        names = ", ".join(f"column{number}" for number in range(len(listed)))
        view = ", ".join(f"{column.id} AS {quoted(column.name)}" for column in given)
        sql = f"SELECT {', '.join(listed)} FROM (\n{self.query}\n) etlportal_result({names})"
        setup = f"CREATE TEMP VIEW {ROWS} AS FROM {{table}} SELECT {view}"
        builder.add_stage(Query(sql, results, setup, inspected.parameters), given, folds=True)
        builder.add(Vet(results))
        for column in results:
            builder.put(column, "query", replaces=False)


def _traced(result: Column, namesake: Column | None) -> Column:
    """Any column may be in any result. One that keeps its name and kind is taken for the same."""
    if namesake is None or namesake.type.kind is not result.type.kind:
        return replace(result.apart(), leak=result.leak)
    kept = {name: getattr(namesake, name) for name in ("shows", "indexed", "comment", "is_pseudonym")}
    return replace(result, **kept)

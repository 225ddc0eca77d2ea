"""What is timed. Each case is the plain load with one thing changed."""

from dataclasses import dataclass, field
from typing import Any

from .shapes import SHAPES

WARDS = {"connection": "db", "query": "SELECT i::int8 AS ward, 'Ward ' || i AS name FROM generate_series(0, 49) i"}
WARDS |= {"match": ["ward"]}
TRANSFORMS: list[dict[str, Any]] = [
    {"kind": "filter", "where": "id > 0"},
    {"kind": "derive", "column": "age", "expression": "date_sub('year', born_on, taken_at::DATE)"},
    {"kind": "check", "rule": "ward BETWEEN 0 AND 49"},
    {"kind": "check", "unique": ["id"]},
    {"kind": "select", "columns": ["id", "result"]},
    {"kind": "rename", "columns": {"note": "remark"}},
    {"kind": "convert", "column": "ward", "type": "STRING"},
    {"kind": "value_map", "column": "test", "values": {"sodium": "Na", "potassium": "K"}, "default": "other"},
    {"kind": "lookup", **WARDS},
    {"kind": "join", **WARDS},
    {"kind": "distinct"},
    {"kind": "sort", "by": ["patient", "taken_at desc"]},
    {"kind": "aggregate", "group_by": ["patient"], "columns": [{"column": "most", "function": "max", "of": "result"}]},
    {
        "kind": "pivot",
        "group_by": ["id"],
        "names_from": "test",
        "values_from": "result",
        "columns": ["sodium", "potassium", "urea", "glucose"],
    },
    {"kind": "unpivot", "columns": ["id", "ward"], "names_into": "what", "values_into": "number"},
    {
        "kind": "branch",
        "where": "is_urgent",
        "then": [{"kind": "derive", "column": "result", "expression": "result * 2"}],
    },
    {"kind": "sql", "query": "SELECT *, avg(result) OVER (PARTITION BY patient) AS usual FROM rows"},
    {"kind": "pseudonymise", "columns": ["patient"], "shift_dates": ["taken_at"]},
]
NESTED: list[dict[str, Any]] = [
    {"kind": "fields", "column": "note", "fields": [{"column": "v", "from": "a.b.c.d.e.v", "type": "INTEGER"}]},
    {"kind": "unnest", "column": "tags", "into": "tag"},
]


@dataclass(frozen=True)
class Case:
    """`source` and `target` are a database, rest or a file's ending. The timed load is the second where it `reloads`.

    Before that, one in so many rows of the table is `changed`.
    """

    label: str
    shape: str = "plain"
    source: str = "postgresql"
    target: str = "postgresql"
    action: str = "TRUNCATE"
    reloads: bool = False
    changed: int = 100
    is_indexed: bool = False
    over_sftp: bool = False
    job: dict[str, Any] = field(default_factory=dict)


def _transformed(transform: dict[str, Any], shape: str = "plain", *before: dict[str, Any]) -> Case:
    return Case(
        transform["kind"] + " unique" * ("unique" in transform), shape, job={"transforms": [*before, transform]}
    )


_TAGS = {"kind": "fields", "column": "note", "fields": [{"column": "tags", "from": "a.b.c.d.e.tags", "type": "JSON"}]}
GROUPS = {
    "shapes": [
        Case(f"{shape}, from {source}", shape, source)
        for source in ("postgresql", "csv", "jsonl")
        for shape in SHAPES
        # Only a file's dates may be spelt in any way.
        if (shape, source) not in (("odd", "postgresql"), ("odd", "jsonl"))
    ],
    "formats": [
        *(Case(f"from {source}", source=source) for source in ("parquet", "xlsx", "json", "xml", "rest")),
        Case("from csv over SFTP", source="csv", over_sftp=True),
        *(
            Case(f"into {target}", target=target)
            for target in ("mariadb", "sqlite", "csv", "jsonl", "parquet", "xlsx", "rest")
        ),
        Case("into csv over SFTP", target="csv", over_sftp=True),
    ],
    "actions": [
        Case("TRUNCATE, indexed", reloads=True, is_indexed=True),
        *(Case(each, action=each, reloads=True) for each in ("TRUNCATE", "DROP", "KEEP", "REPLACE_SET")),
        *(Case(each, action=each, reloads=True, job={"key": ["id"]}) for each in ("MERGE", "REPLACE")),
        Case("MERGE, all changed", action="MERGE", reloads=True, changed=1, job={"key": ["id"]}),
    ],
    "transforms": [
        *map(_transformed, TRANSFORMS),
        _transformed(NESTED[0], "deep"),
        _transformed(NESTED[1], "deep", _TAGS),
        Case("statistics", job={"statistics": {}}),
        Case("keep", job={"keep": {}}),
    ],
}

"""What transforms make of rows, and what a written file can hold."""

from collections.abc import Callable
from typing import Any

from benchmarks.limits.trial import MB, Limit, Outcome, Trial

# The default that the manual gives for the process that runs users' SQL, and a little to notice it in.
_SANDBOX_BYTES = 1200 * MB
_WORKBOOK = {"target": "out", "table": None, "output": {"name": "a.xlsx"}}


def _numbers(count: int, value: str = "n") -> str:
    numbers = f"SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {count}"
    return f"WITH RECURSIVE numbers(n) AS ({numbers}) SELECT {value} AS a FROM numbers"


def _run(job: Callable[[int], dict[str, Any]], **settings: str) -> Callable[[Trial, int], Outcome]:
    def exceed(trial: Trial, size: int) -> Outcome:
        trial.environment |= settings
        trial.define({"type": "sqlite", "file": "source.sqlite3"}, job(size))
        return trial.run(most_bytes=_SANDBOX_BYTES)

    return exceed


def _sql(query: str, **settings: str) -> Callable[[Trial, int], Outcome]:
    return _run(lambda rows: {"query": _numbers(rows), "transforms": [{"kind": "sql", "query": query}]}, **settings)


def _joined(rows: int) -> dict[str, Any]:
    join = {"kind": "join", "connection": "source", "query": _numbers(rows, "n AS b, 'x'"), "match": ["a"]}
    return {"query": _numbers(rows, "'x'"), "transforms": [join]}


def _swollen(megabytes: int) -> dict[str, Any]:
    derive = {"kind": "derive", "column": "b", "expression": f"length(repeat(a, {MB}))"}
    return {"query": _numbers(megabytes, "n % 10"), "transforms": [derive]}


LIMITS = [
    Limit("Rows out of sql", (1100, 50_000), "over 100 rows", _sql("SELECT x.a FROM rows x, rows y")),
    Limit("Rows out of a join", (1200, 50_000), "over 100 rows", _run(_joined)),
    Limit("An expression's memory", (1200, 50_000), "more memory", _run(_swollen)),
    Limit(
        "A transform's time, set to 2 s",
        (2000, 50_000),
        "takes longer",
        _sql("SELECT max(x.a || y.a || z.a) AS a FROM rows x, rows y, rows z", ETLPORTAL_TRANSFORM_SECONDS="2"),
    ),
    Limit(
        "Spilling, set to 1 GB",
        (2000, 50_000),
        "more room",
        _sql(
            "SELECT count(DISTINCT repeat(md5(x.a || ' ' || y.a), 50)) AS a FROM rows x, rows y",
            ETLPORTAL_TRANSFORM_SPILL_GB="1",
        ),
    ),
    Limit("Rows of a written sheet", (2**20, 10**9), "1,048,575", _run(lambda n: {"query": _numbers(n)} | _WORKBOOK)),
    Limit(
        "Text of a written cell",
        (32_768, 50 * MB),
        "32,767",
        _run(lambda n: {"query": f"SELECT hex(zeroblob({n // 2})) AS a"} | _WORKBOOK),
    ),
]

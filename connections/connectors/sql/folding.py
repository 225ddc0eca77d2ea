"""Finds what makes a query's rows depend on each other, or on the time of its run."""

from collections.abc import Sequence

from connections.connectors.sql.lexicon import Token

_AGGREGATES = frozenset(
    """
    ARRAY_AGG AVG BOOL_AND BOOL_OR COUNT COUNT_BIG EVERY GROUP_CONCAT JSONB_AGG JSONB_OBJECT_AGG JSON_AGG JSON_ARRAYAGG
    JSON_GROUP_ARRAY JSON_GROUP_OBJECT JSON_OBJECTAGG JSON_OBJECT_AGG LISTAGG MEDIAN STDDEV STDEV STRING_AGG SUM TOTAL
    VARIANCE XMLAGG
    """.split()  # noqa: SIM905
)
_CLOCK_CALLS = {"NOW", "CURDATE", "GETDATE", "GETUTCDATE", "SYSDATETIME", "SYSUTCDATETIME", "SYSDATETIMEOFFSET"}
_CLOCK_CALLS |= {"CLOCK_TIMESTAMP", "STATEMENT_TIMESTAMP", "TRANSACTION_TIMESTAMP", "UTC_DATE"}
_CLOCK_WORDS = {"CURRENT_DATE", "CURRENT_TIMESTAMP", "LOCALTIMESTAMP", "SYSDATE", "SYSTIMESTAMP", "UTC_TIMESTAMP"}
_NOTHING = Token("symbol", "", 0)


def across_rows(tokens: Sequence[Token]) -> str:
    """In words. Empty if there is nothing of the kind."""
    for n, token in enumerate(tokens):
        before, after = tokens[n - 1] if n else _NOTHING, tokens[n + 1] if n + 1 < len(tokens) else _NOTHING
        word, is_call = token.keyword, after.keyword == "("
        if before.keyword in (".", "AS"):
            continue
        if word in _CLOCK_WORDS or token.text.lower() == "'now'" or (is_call and _asks_the_time(word, tokens[n + 1 :])):
            return "the current time"
        if is_call and (word in _AGGREGATES or (word in ("MIN", "MAX") and _has_one_argument(tokens[n + 1 :]))):
            return f"the aggregate {word}"
        if _is_clause(before.keyword, word, after):
            return {"GROUP": "GROUP BY", "OVER": "a window function", "UNION": "UNION without ALL"}.get(word, word)
    return ""


def _asks_the_time(function: str, rest: Sequence[Token]) -> bool:
    """Some do only where an argument is left out."""
    if function in ("UNIX_TIMESTAMP", "UNIXEPOCH", "DATE", "DATETIME", "JULIANDAY"):
        return [token.keyword for token in rest[:2]] == ["(", ")"]
    return function in _CLOCK_CALLS or (function == "AGE" and _has_one_argument(rest))


def _is_clause(before: str, word: str, after: Token) -> bool:
    """Many of these words can also name a column."""
    match word:
        case "LIMIT" | "OFFSET" | "TOP":
            return after.kind in ("number", "parameter") or after.keyword == "("
        case "FETCH":
            return after.keyword in ("FIRST", "NEXT")
        case "DISTINCT":
            return after.keyword != "FROM"
        case "GROUP":
            return after.keyword == "BY"
        case "OVER":
            return before == ")"
        case "UNION":
            return after.keyword != "ALL"
    return word in ("ROWNUM", "HAVING", "INTERSECT", "EXCEPT", "MINUS", "TABLESAMPLE", "PIVOT")


def _has_one_argument(tokens: Sequence[Token]) -> bool:
    """With several, SQLite's MAX is the greatest of them."""
    depth = 0
    for token in tokens:
        depth += (token.keyword == "(") - (token.keyword == ")")
        if not depth or (depth == 1 and token.keyword == ","):
            return not depth
    return True

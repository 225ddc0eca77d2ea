"""A step's rejects or flagged rows, as the portal and the admin put them into a table."""

from typing import Any

from django.http import HttpRequest

from executions.details import Details


def rows_to_show(details: Details | None, request: HttpRequest) -> tuple[bool, list[dict[str, Any]]]:
    """Whether they are the flagged ones, and the rows."""
    if details and details.flagged and ("flagged" in request.GET or not details.rejects):
        return True, details.flagged
    return False, details.rejects if details else []


def columns_of(rows: list[dict[str, Any]]) -> list[str]:
    """Each row has the columns of the transform at which it was set aside."""
    return list(dict.fromkeys(name for row in rows for name in row["values"]))

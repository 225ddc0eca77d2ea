"""Reads an output table back. Each look is audited."""

import csv
import io
import re
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import chain, islice
from typing import Any

from django.http import StreamingHttpResponse
from django.utils.http import content_disposition_header

from connections.connectors.base.control import Control, within
from connections.connectors.base.errors import StepError
from connections.connectors.base.names import TableName
from connections.connectors.base.target import Action, Load
from connections.services import usable_definition
from executions.models import OutputTable
from jobs.engine.step import Destination
from projects.audit import audit_record
from projects.problems import InvalidDefinition, Problem

Row = Sequence[str | None]

_PAGE_SECONDS = 25.0
# A spreadsheet skips leading spaces, and some take the full-width signs too.
_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_NEGATIVE_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?([eE][+-]?[0-9]+)?")


def table_rows(*, table: OutputTable, offset: int, limit: int, actor: str) -> tuple[Row, list[Row]]:
    """The names of the columns, and some rows. Raises `InvalidDefinition` if the table cannot be read."""
    zone, who = table.project.time_zone, f'"{table.connection}"'
    with _refusals():
        opened = _destination(table, actor, "looked at the rows of").open
        names, *rows = within(_PAGE_SECONDS, lambda control: list(opened(control).read_back(zone, offset, limit)), who)
    return names, rows


def csv_response(*, table: OutputTable, actor: str) -> StreamingHttpResponse:
    """A failure after the first line breaks off the download, so that a part cannot pass for the whole."""
    with _refusals():
        rows = _destination(table, actor, "downloaded").open(Control()).read_back(table.project.time_zone, 0, None)
        names = next(rows)
    headers = {
        "Content-Disposition": content_disposition_header(True, f"{table}.csv") or "",
        "Cache-Control": "no-store",
    }
    return StreamingHttpResponse(_as_csv(names, rows), content_type="text/csv; charset=utf-8", headers=headers)


def column_origins(table: OutputTable) -> list[dict[str, Any]]:
    return [
        {"column": column, "type": kind, "source": load["source"], "path": path}
        | {"job": load["job"], "job_id": int(job_id), "version": load["version"]}
        for job_id, load in table.lineage.items()
        for column, kind, path in load["columns"]
    ]


@contextmanager
def _refusals() -> Iterator[None]:
    try:
        yield
    except StepError as error:
        raise InvalidDefinition([Problem((), str(error))]) from None


def _destination(table: OutputTable, actor: str, action: str) -> Destination:
    project = table.project
    audit_record(
        project=project, actor=actor, action=action, subject=f'the table "{table}" in {table.connection.subject}'
    )
    load = Load("reading", "", str(project.uuid), TableName.parse(table.name), Action.KEEP, "")
    return Destination(usable_definition(table.connection), load, table.connection.surroundings)


def _as_csv(names: Row, rows: Generator[Row, None, None]) -> Iterator[str]:
    yield "\ufeff"  # without it, Excel takes UTF-8 for another encoding
    with closing(rows):
        lines = chain([names], rows)
        while some := list(islice(lines, 2000)):
            text = io.StringIO()
            # Quoted, so that a spreadsheet that splits at semicolons cannot begin a cell inside a text.
            csv.writer(text, quoting=csv.QUOTE_ALL).writerows(map(_inert, row) for row in some)
            yield text.getvalue()


def _inert(cell: str | None) -> str | None:
    return f"'{cell}" if cell and _FORMULA.match(cell) and not _NEGATIVE_NUMBER.fullmatch(cell) else cell

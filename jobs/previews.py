"""A query's first rows, and the mapping that suits them. The caller audits the look."""

from contextlib import closing
from dataclasses import asdict, dataclass
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

from connections.connectors.base.control import Control, within
from connections.connectors.base.errors import StepError
from connections.connectors.base.source import Sample
from connections.connectors.registry import inspect_query
from connections.models import Connection
from jobs.engine.definitions import MappedColumn
from jobs.engine.parameters import resolve_given
from projects.encryption import WrongKey

PREVIEW_SECONDS = 29.0
MAX_ROWS = 1000


@dataclass(frozen=True)
class Preview:
    """Cells are plain JSON values, with fractions as `Decimal`. `mapping` is as a project file writes it."""

    columns: list[dict[str, str]]
    rows: list[list[Any]]
    mapping: list[dict[str, Any]]


def query_preview(*, connection: Connection, query: str, parameters: dict[str, Any], limit: int = 50) -> Preview:
    """Raises `QueryError` or another `StepError`, whose `detail` can hold patient values."""
    if not connection.kind.source:
        raise StepError(f'"{connection.name}" is of type {connection.type}, which is not a source.')
    if not 1 <= limit <= MAX_ROWS:
        raise StepError(f"A preview has 1 to {MAX_ROWS:,} rows.")
    try:
        definition = connection.definition().with_secrets(connection.secrets()).impatient(PREVIEW_SECONDS)
    except WrongKey as error:
        raise StepError(str(error)) from None
    shape = inspect_query(query, definition)
    values = resolve_given(parameters, shape, datetime.now(ZoneInfo(connection.project.time_zone)))
    source_class = connection.kind.source_class

    def read(control: Control) -> Sample:
        with closing(source_class(definition, control, lambda _: None)) as source:
            return source.sample(query, values, limit)

    sample = within(PREVIEW_SECONDS, read, f'"{connection.name}"')
    mapping = [MappedColumn.suggested(column).dump() for column in sample.suggested]
    return Preview([asdict(column) for column in shape.columns], sample.rows, mapping)

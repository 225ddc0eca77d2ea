"""AQL as a source."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from connections.connectors.base.batch import SourceBatch
from connections.connectors.base.cells import plain
from connections.connectors.base.changes import ChangeLog, Clock
from connections.connectors.base.control import Control
from connections.connectors.base.source import Pick, QueryShape, Sample, Source, Suggestion, Surroundings, Values
from connections.connectors.openehr.commits import CommitLog
from connections.connectors.openehr.inspection import inspect
from connections.connectors.openehr.options import AqlConnection
from connections.connectors.openehr.reading import Reader
from connections.connectors.openehr.server import PAGE_BYTES
from connections.connectors.openehr.statement import Statement
from connections.connectors.openehr.suggestion import suggest_mapping

_SAMPLE_ROWS = 1000
_SAMPLE_PAGES = 50
_PROBE = "SELECT e/ehr_id/value FROM EHR e"


class AqlSource(Source):
    connection: AqlConnection

    def __init__(
        self, connection: AqlConnection, surroundings: Surroundings, control: Control, warn: Callable[[str], None]
    ) -> None:
        super().__init__(connection, surroundings, control, warn)
        self._reader, self._lister = Reader(connection, control, warn), Reader(connection, control, warn)
        self._server, self._statements = self._reader.server, self._reader.statements

    def close(self) -> None:
        self._reader.close()
        self._lister.close()

    def describe(self, query: str, runs: Sequence[Values]) -> QueryShape:
        return inspect(query, self.connection)

    def read(self, query: str, runs: Sequence[Values], picks: Sequence[Pick]) -> Iterator[SourceBatch]:
        return self._reader.read(self._statements(query, runs), len(runs), picks)

    def start_clock(self) -> Clock:
        return self._lister.server.clock.started()

    def change_log(self, query: str, runs: Sequence[Values]) -> ChangeLog:
        return CommitLog(self._reader, self._lister, query, runs)

    def probe(self) -> str:
        [statement] = self._statements(_PROBE, [{}])
        self._server.raw_rows(statement, 0, 1)
        return f"{self._server.name} answered a query."

    def suggest_mapping(self, query: str, runs: Sequence[Values]) -> Suggestion:
        statements = self._statements(query, runs)
        samples = self._first_cells(statements, _SAMPLE_ROWS)
        return Suggestion(suggest_mapping(statements[0].select, samples), is_settled=bool(samples[0]))

    def sample(self, query: str, values: Values, most: int) -> Sample:
        statements = self._statements(query, [values])
        samples = self._first_cells(statements, most)
        rows = plain(list(zip(*samples, strict=True)))
        return Sample(self.describe(query, [values]).columns, rows, suggest_mapping(statements[0].select, samples))

    def _first_cells(self, statements: list[Statement], most: int) -> list[list[Any]]:
        samples: list[list[Any]] = [[] for _ in statements[0].select.columns]
        for statement in statements:
            for sample, cells in zip(samples, self._sample(statement, most - len(samples[0])), strict=True):
                sample += cells
        return samples

    def _sample(self, statement: Statement, most: int) -> list[list[Any]]:
        select, read = statement.select, self._server.decoder(statement, []).columns
        columns: list[list[Any]] = [[] for _ in statement.names]
        most = min(most, select.limit or most)
        for _ in range(_SAMPLE_PAGES):
            rows = len(columns[0])
            if rows >= most or rows * self._server.bytes_per_row >= PAGE_BYTES:
                break
            fetch = min(most - rows, self._server.page_size)
            page = self._server.page(statement, select.offset + rows, fetch, read, lambda page: len(page[0]))
            if not page[0]:
                break
            columns = [sample + cells for sample, cells in zip(columns, page, strict=True)]
        return columns[: len(select.columns)]

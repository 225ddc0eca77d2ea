"""AQL as a source: chooses the safest way that the query and the server allow to read each SELECT."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import Any

from connections.connectors.base.batch import SourceBatch
from connections.connectors.base.cells import plain
from connections.connectors.base.control import Control, read_ahead
from connections.connectors.base.errors import TransientError
from connections.connectors.base.source import Pick, QueryShape, Sample, Source, Suggestion, Surroundings, Values
from connections.connectors.openehr.aql.parser import parse
from connections.connectors.openehr.aql.syntax import classes_in
from connections.connectors.openehr.decoding import Decoding, meanings
from connections.connectors.openehr.inspection import inspect
from connections.connectors.openehr.keyset import KeysetReader
from connections.connectors.openehr.offsets import read_verified
from connections.connectors.openehr.options import AqlConnection
from connections.connectors.openehr.server import PAGE_BYTES, AqlServer, Refused
from connections.connectors.openehr.statement import Statement
from connections.connectors.openehr.suggestion import suggest_mapping
from connections.connectors.openehr.versions import VersionWatch

_SAMPLE_ROWS = 1000
_SAMPLE_PAGES = 50
_PROBE = "SELECT e/ehr_id/value FROM EHR e"


class AqlSource(Source):
    connection: AqlConnection

    def __init__(
        self, connection: AqlConnection, surroundings: Surroundings, control: Control, warn: Callable[[str], None]
    ) -> None:
        super().__init__(connection, surroundings, control, warn)
        self._server = AqlServer(connection, control)

    def close(self) -> None:
        self._server.close()

    def _statements(self, query: str, runs: Sequence[Values]) -> list[Statement]:
        marker = self.connection.marker
        return [Statement.of(select, marker, values) for values in runs for select in parse(query, marker).selects]

    def describe(self, query: str, runs: Sequence[Values]) -> QueryShape:
        return inspect(query, self.connection)

    def read(self, query: str, runs: Sequence[Values], picks: Sequence[Pick]) -> Iterator[SourceBatch]:
        statements = self._statements(query, runs)
        classes = [each for statement in statements for each in classes_in(statement.select.containment)]
        is_watched = len(statements) > 1 and all(each.versions != "ALL_VERSIONS" for each in classes)
        with closing(VersionWatch()) as watch:
            for number, statement in enumerate(statements):
                for batch in self._read_statement(statement, picks):
                    if is_watched and batch.records is not None:
                        watch.add(batch.records, run=number * len(runs) // len(statements))
                    yield batch
            if shared := watch.check():
                self.warn(
                    f"{shared:,} records were selected by more than one of the parameter set's values. "
                    "If the values overlap, their rows are in the table twice."
                )

    def _read_statement(self, statement: Statement, picks: Sequence[Pick]) -> Iterator[SourceBatch]:
        if any(column.is_aggregate and "/magnitude" in column.text for column in statement.select.columns):
            self.warn("The server aggregates magnitudes whatever their units and status, which were not checked.")
        lacks_meanings = not set(meanings(statement, picks).values()) <= set(statement.paths)
        choices = [True, False] if lacks_meanings else [False]
        ways = [(read, add_meanings) for add_meanings in choices for read in (self._by_key, self._by_offset)]
        answers_before = self._server.answers_with_rows
        for read, add_meanings in ways:
            try:
                batches = filter(len, read(statement, picks, add_meanings))
                first = next(batches, None)
                break
            except Refused:
                if (read, add_meanings) == ways[-1]:
                    raise
        if first is None:
            if self._server.answers_with_rows > answers_before:
                raise TransientError(f"{self._server.name} gave rows at first and then none for the same query.")
            return
        if lacks_meanings and not add_meanings:
            self.warn(
                "The server would not give units and status beside the query's magnitudes, so they were not "
                "checked. Select the whole quantity instead of its /magnitude."
            )
        yield first
        yield from batches

    def _by_key(self, statement: Statement, picks: Sequence[Pick], add_meanings: bool) -> Iterator[SourceBatch]:
        keyed = statement.keyed()
        if keyed is None:
            raise Refused("Bounds on a key would change this query's result.")
        statement, key = keyed
        decoding = Decoding(self._server, statement, picks, key, add_meanings)
        ranges = KeysetReader(self._server, decoding.statement, key, decoding.decode).ranges(self.connection.readers)
        return read_ahead(ranges, self.control)

    def _by_offset(self, statement: Statement, picks: Sequence[Pick], add_meanings: bool) -> Iterator[SourceBatch]:
        decoding = Decoding(self._server, statement, picks, statement.selected_uid, add_meanings)
        for sent, body in read_verified(self._server, decoding.statement):
            yield self._server.read_body(body, partial(decoding.decode, sent))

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

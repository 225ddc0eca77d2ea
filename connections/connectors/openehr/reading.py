"""Chooses the safest way that the query and the server allow to read each SELECT."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial

from connections.connectors.base.batch import SourceBatch
from connections.connectors.base.control import Control, read_ahead
from connections.connectors.base.errors import TransientError
from connections.connectors.base.source import Pick, Values
from connections.connectors.openehr.aql.parser import parse
from connections.connectors.openehr.aql.syntax import classes_in
from connections.connectors.openehr.decoding import Decoding, meanings
from connections.connectors.openehr.keyset import KeysetReader
from connections.connectors.openehr.offsets import read_verified
from connections.connectors.openehr.options import AqlConnection
from connections.connectors.openehr.server import AqlServer, Refused
from connections.connectors.openehr.statement import Statement
from connections.connectors.openehr.versions import VersionWatch


class Reader:
    """Its server's pages follow the width of the rows, so it suits rows of one width."""

    def __init__(self, connection: AqlConnection, control: Control, warn: Callable[[str], None]) -> None:
        self.connection, self.control, self.warn = connection, control, warn
        self.server = AqlServer(connection, control)

    def close(self) -> None:
        self.server.close()

    def statements(self, query: str, runs: Sequence[Values]) -> list[Statement]:
        marker = self.connection.marker
        return [Statement.of(select, marker, values) for values in runs for select in parse(query, marker).selects]

    def read(self, statements: Sequence[Statement], runs: int, picks: Sequence[Pick]) -> Iterator[SourceBatch]:
        """The statements are those of so many `runs` of one query."""
        classes = [each for statement in statements for each in classes_in(statement.select.containment)]
        is_watched = len(statements) > 1 and all(each.versions != "ALL_VERSIONS" for each in classes)
        with closing(VersionWatch()) as watch:
            for number, statement in enumerate(statements):
                for batch in self.read_statement(statement, picks):
                    if is_watched and batch.records is not None:
                        watch.add(batch.records, run=number * runs // len(statements))
                    yield batch
            if shared := watch.check():
                self.warn(
                    f"{shared:,} records were selected by more than one of the parameter set's values. "
                    "If the values overlap, their rows are in the table twice."
                )

    def read_statement(self, statement: Statement, picks: Sequence[Pick]) -> Iterator[SourceBatch]:
        if any(column.is_aggregate and "/magnitude" in column.text for column in statement.select.columns):
            self.warn("The server aggregates magnitudes whatever their units and status, which were not checked.")
        lacks_meanings = not set(meanings(statement, picks).values()) <= set(statement.paths)
        choices = [True, False] if lacks_meanings else [False]
        ways = [(read, add_meanings) for add_meanings in choices for read in (self._by_key, self._by_offset)]
        answers_before = self.server.answers_with_rows
        for read, add_meanings in ways:
            try:
                batches = filter(len, read(statement, picks, add_meanings))
                first = next(batches, None)
                break
            except Refused:
                if (read, add_meanings) == ways[-1]:
                    raise
        if first is None:
            if self.server.answers_with_rows > answers_before:
                raise TransientError(f"{self.server.name} gave rows at first and then none for the same query.")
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
        decoding = Decoding(self.server, statement, picks, key, add_meanings)
        ranges = KeysetReader(self.server, decoding.statement, key, decoding.decode).ranges(self.connection.readers)
        return read_ahead(ranges, self.control)

    def _by_offset(self, statement: Statement, picks: Sequence[Pick], add_meanings: bool) -> Iterator[SourceBatch]:
        decoding = Decoding(self.server, statement, picks, statement.selected_uid, add_meanings)
        for sent, body in read_verified(self.server, decoding.statement):
            yield self.server.read_body(body, partial(decoding.decode, sent))

"""AQL as a source: chooses the safest way that the query and the server allow to read each SELECT."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

from connections.connectors.base.batch import SourceBatch
from connections.connectors.base.control import Control, read_ahead
from connections.connectors.base.json_rows import RowDecoder
from connections.connectors.base.source import Pick, Source, SuggestedColumn, Values
from connections.connectors.openehr.aql.parser import parse
from connections.connectors.openehr.aql.syntax import classes_in
from connections.connectors.openehr.keyset import KeysetReader
from connections.connectors.openehr.offsets import read_verified
from connections.connectors.openehr.options import AqlConnection
from connections.connectors.openehr.server import AqlServer, Refused
from connections.connectors.openehr.statement import Statement
from connections.connectors.openehr.suggestion import suggest_mapping
from connections.connectors.openehr.versions import VersionWatch

_SAMPLE_ROWS = 1000


class _Decoding:
    """A statement with the columns that its picks need, and the reading of its pages."""

    def __init__(
        self,
        server: AqlServer,
        statement: Statement,
        picks: Sequence[Pick],
        key: str | None,
        with_units: bool,
    ) -> None:
        # A query that selects a bare magnitude has left behind what it means, so that is selected too.
        self._beside = _bare_magnitudes(statement, picks) if with_units else {}
        added = [*chain.from_iterable(self._beside.values()), *filter(None, [key])]
        self.statement = statement.selecting(*added)
        self._picks = [*picks, *(Pick(self.statement.paths.index(path)) for path in added)]
        self._wanted = len(picks)
        self._is_keyed = key is not None
        self._server = server
        self._decoders: dict[tuple[str, ...], RowDecoder] = {}

    def decode(self, sent: Statement, body: bytes) -> SourceBatch:
        if sent.names not in self._decoders:
            self._decoders[sent.names] = self._server.decoder(sent, self._picks)
        decoded = self._decoders[sent.names].decode(body)
        cells, added = decoded[: self._wanted], (each.values for each in decoded[self._wanted :])
        for number in self._beside:
            cells[number] = replace(cells[number], units=next(added), status=next(added))
        return SourceBatch(cells, next(added) if self._is_keyed else None)


def _bare_magnitudes(statement: Statement, picks: Sequence[Pick]) -> dict[int, tuple[str, str]]:
    """The paths of units and status, by the number of each pick that needs them."""
    found = {}
    for number, pick in enumerate(picks):
        quantity, _, attribute = statement.paths[pick.position].rpartition("/")
        if pick.measured and attribute == "magnitude":
            found[number] = (f"{quantity}/units", f"{quantity}/magnitude_status")
    return found


class AqlSource(Source):
    connection: AqlConnection

    def __init__(self, connection: AqlConnection, control: Control, warn: Callable[[str], None]) -> None:
        super().__init__(connection, control, warn)
        self._server = AqlServer(connection, control)

    def close(self) -> None:
        self._server.close()

    def _statements(self, query: str, runs: Sequence[Values]) -> list[Statement]:
        marker = self.connection.marker
        return [Statement.of(select, marker, values) for values in runs for select in parse(query, marker).selects]

    def read(self, query: str, runs: Sequence[Values], picks: Sequence[Pick]) -> Iterator[SourceBatch]:
        statements = self._statements(query, runs)
        classes = [each for statement in statements for each in classes_in(statement.select.containment)]
        is_watched = len(statements) > 1 and all(each.versions != "ALL_VERSIONS" for each in classes)
        with closing(VersionWatch()) as watch:
            for statement in statements:
                for batch in self._read_statement(statement, picks):
                    if is_watched and batch.records is not None:
                        watch.add(batch.records)
                    if len(batch):
                        yield batch
            watch.check()

    def _read_statement(self, statement: Statement, picks: Sequence[Pick]) -> Iterator[SourceBatch]:
        has_bare_magnitudes = bool(_bare_magnitudes(statement, picks))
        # More columns would change what DISTINCT and aggregates fold together.
        can_add_units = has_bare_magnitudes and not statement.select.folds_rows
        ways = [
            (read, with_units)
            for with_units in ([True, False] if can_add_units else [False])
            for read in (self._by_key, self._by_offset)
        ]
        for read, with_units in ways:
            try:
                batches = read(statement, picks, with_units)
                first = next(batches, None)
            except Refused:
                if (read, with_units) == ways[-1]:
                    raise
                continue
            if first is not None:
                if has_bare_magnitudes and not with_units:
                    self.warn(
                        "Units and status could not be read beside the query's magnitudes, so they were not "
                        "checked. Select the whole quantity instead of its /magnitude."
                    )
                yield first
                yield from batches
            return

    def _by_key(self, statement: Statement, picks: Sequence[Pick], with_units: bool) -> Iterator[SourceBatch]:
        keyed = statement.keyed()
        if keyed is None:
            raise Refused("Bounds on a key would change this query's result.")
        statement, key = keyed
        decoding = _Decoding(self._server, statement, picks, key, with_units)
        ranges = KeysetReader(self._server, decoding.statement, key, decoding.decode).ranges(self.connection.readers)
        return read_ahead(ranges, self.control)

    def _by_offset(self, statement: Statement, picks: Sequence[Pick], with_units: bool) -> Iterator[SourceBatch]:
        decoding = _Decoding(self._server, statement, picks, None, with_units)
        for sent, body in read_verified(self._server, decoding.statement):
            yield self._server.read_body(body, partial(decoding.decode, sent))

    def suggest_mapping(self, query: str, runs: Sequence[Values]) -> list[SuggestedColumn]:
        statements = self._statements(query, runs)
        samples: list[list[Any]] = [[] for _ in statements[0].names]
        for statement in statements:
            select = statement.select
            fetch = min(_SAMPLE_ROWS - len(samples[0]), self._server.page_size, select.limit or _SAMPLE_ROWS)
            if fetch > 0:
                read = self._server.decoder(statement, []).columns
                columns = self._server.page(statement, select.offset, fetch, read, lambda page: len(page[0]))
                for sample, cells in zip(samples, columns, strict=True):
                    sample += cells
        return suggest_mapping(statements[0].select, samples)

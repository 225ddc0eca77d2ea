"""What JSON and XML share: records with keys, of which each may leave some out."""

from abc import abstractmethod
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from connections.connectors.base.cells import decode_exactly, plain
from connections.connectors.base.json_records import RecordDecoder, keys_of, unfolded
from connections.connectors.base.source import QueryShape, SourceColumn, loosely
from connections.connectors.base.suggesting import json_type
from connections.connectors.base.types import Kind
from connections.connectors.files.formats.errors import InvalidFile
from connections.connectors.files.formats.table import NamedPicks, Offer, Part, Table

_FIRST_RECORDS = 1000
_PAGE_RECORDS = 10_000
_PAGE_BYTES = 4 * 2**20


class Record(NamedTuple):
    """`text` is valid JSON."""

    place: int
    text: bytes
    problem: str | None = None


class RecordTable(Table):
    is_sparse = True
    # Whether the format tells numbers from texts.
    has_numbers = True

    @abstractmethod
    def records(self, picks: NamedPicks) -> Generator[Record, None, None]: ...

    @cached_property
    def names(self) -> list[str]:
        return keys_of(self._first_records(_FIRST_RECORDS))

    def offers(self) -> list[Offer]:
        offers = []
        for path, values in unfolded(self._first_records(_FIRST_RECORDS)):
            found = json_type(values)
            if found.kind in (Kind.JSON, Kind.BOOLEAN):
                offers.append(Offer(path, found))
            elif self.has_numbers:
                offers.append(Offer(path, holds="numbers" if found.kind.is_number else "texts"))
            else:
                offers.append(Offer(path))
        return [offer for offer in offers if offer.path[0]]

    def first_rows(self, names: Sequence[str], most: int) -> list[list[Any]]:
        rows = []
        for record in filter(lambda each: each and isinstance(each, dict), plain(self._first_records(most))):
            alike = {loosely(key): value for key, value in record.items() if key not in names}
            rows.append([record.get(name, alike.get(loosely(name))) for name in names])
        return rows

    def _first_records(self, most: int) -> list[Any]:
        with closing(self.records([])) as records:
            return [decode_exactly(record.text) for record in next(_pages(islice(records, most)), [])]

    def parts(self, picks: NamedPicks, described: Sequence[str]) -> Generator[Part, None, None]:
        names = list(dict.fromkeys([*described, *(name for name, _ in picks)]))
        shape = QueryShape(tuple(SourceColumn(name, name) for name in names), (), ignores_spacing=True)
        placed = [replace(pick, position=names.index(name)) for name, pick in picks]
        decoder = RecordDecoder(shape, placed)
        # As JSON, a text has its quotes, which tells it from a number.
        numeric = [n for n, pick in enumerate(placed) if pick.kind.is_number and self.has_numbers]
        spellings = RecordDecoder(shape, [replace(placed[n], kind=Kind.JSON) for n in numeric])
        has_objects = False
        with closing(self.records(picks)) as records:
            for page in _pages(records):
                self.control.check()
                body = b"[%b]" % b",".join(record.text for record in page)
                batch, stored = decoder.decode(body), {}
                if any(batch.cells[n].values.type == pa.string() for n in numeric):
                    for n, spelt in zip(numeric, spellings.decode(body).cells, strict=True):
                        stored[n] = pc.invert(pc.starts_with(spelt.values, '"'))
                problems = batch.problems | {row: record.problem for row, record in enumerate(page) if record.problem}
                has_objects |= len(problems) < len(page)
                yield Part(batch.cells, pa.array([record.place for record in page], pa.int64()), problems, stored)
        if has_objects:
            self.require(decoder.missing_keys)
        self.mention(decoder.late_keys)


def _pages(records: Iterator[Record]) -> Iterator[list[Record]]:
    page, size = [], 0
    for record in records:
        page.append(record)
        size += len(record.text)
        if len(page) == _PAGE_RECORDS or size > _PAGE_BYTES:
            yield page
            page, size = [], 0
    if page:
        yield page


def several_lists(paths: Sequence[str]) -> InvalidFile:
    return InvalidFile(f"The file has records in several places: {', '.join(paths[:10])}. Set record_path to one.")

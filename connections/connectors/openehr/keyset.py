"""Reads a query in key order, each page beginning where the last one ended.

Rows with one key (a composition, or an EHR) are only ever taken from a single answer, or from a verified
read of that key alone. So ties, short pages and commits during the read cannot skip, repeat or mix them.
"""

import math
import re
from collections.abc import Callable, Generator, Iterator
from functools import partial
from itertools import pairwise
from uuid import UUID

import pyarrow as pa
import pyarrow.compute as pc

from connections.connectors.base.batch import SourceBatch
from connections.connectors.base.errors import TransientError
from connections.connectors.openehr.offsets import read_verified
from connections.connectors.openehr.server import AqlServer, Refused
from connections.connectors.openehr.statement import Statement

_KEY = r"^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}($|::)"
_UUID_LENGTH = 36
_END = 2**128
_ATTEMPTS = 10
_SPARE_ROWS = 5


class KeysetReader:
    """Keys are handled as the numbers that their UUIDs spell.

    `decode` reads a page of a statement into a batch whose `records` are the key column.
    """

    def __init__(
        self,
        server: AqlServer,
        statement: Statement,
        key: str,
        decode: Callable[[Statement, bytes], SourceBatch],
    ) -> None:
        self._server = server
        self._statement = statement
        self._key = key
        self._decode = decode

    def ranges(self, readers: int) -> list[Iterator[SourceBatch]]:
        """Up to `readers` parts of the result. Raises `Refused` unless the server proves able to do this."""
        first = self._page(0, _END, fetch := self._server.page_size)
        if not len(first):
            # With no key to try the bounds on, an empty answer is only believed of the query as written.
            raise Refused("There are no keys to page by.")
        start = self._key_at(first, -1)
        # A server that found nothing for any bound would otherwise seem to have no more rows.
        highest = self._page(start, _END, 1, descending=True)
        if not len(highest) or not len(self._page(start, start + 1, 1)):
            raise Refused(f"{self._server.name} does not find rows by their key.")

        span = self._key_at(highest, 0) - start
        is_large = len(first) > 1 and span > start - self._key_at(first, 0)
        parts = readers if is_large else 1
        edges = [0, *sorted({start + 1 + span * part // parts for part in range(1, parts)}), _END]
        return [self._read(low, high, first if low == 0 else None, fetch) for low, high in pairwise(edges)]

    def _read(self, start: int, end: int, page: SourceBatch | None, fetch: int) -> Iterator[SourceBatch]:
        stalls, cut_at = 0, math.inf
        while start < end:
            if page is None:
                page = self._page(start, end, fetch := self._server.page_size)
            rows = 0
            if len(page):
                # The last key may have more rows than this page holds, so it is left for the next.
                start = self._key_at(page, -1)
                uuids = _uuids(page)
                if rows := pc.index(uuids, uuids[-1]).as_py():
                    yield page.head(rows)
                if len(page) < min(fetch, self._server.largest_fetch, cut_at):
                    if rest := self._rest(start, end, len(page) - rows):
                        yield rest
                        return
                    cut_at = len(page)  # a server may send fewer rows than it is asked for
                if not rows and (rows := (yield from self._read_one(start))):
                    start += 1
            elif self._is_finished(start, end):
                return
            page, stalls = None, 0 if rows else stalls + 1
            if stalls == _ATTEMPTS:
                raise TransientError(f"{self._server.name} keeps sending empty pages where there must be rows.")

    def _rest(self, start: int, end: int, expected: int) -> SourceBatch | None:
        """All that is left of a range, if one answer from its end backwards proves that by reaching an earlier key."""
        page = self._page(0, end, min(expected + _SPARE_ROWS, self._server.page_size), descending=True)
        earlier = pc.less(_uuids(page), str(UUID(int=start)).encode()).true_count if len(page) else 0
        return page.head(len(page) - earlier) if 0 < earlier < len(page) else None

    def _is_finished(self, start: int, end: int) -> bool:
        """An empty page may be a server's fault. Proof is a row: the last one before `end`."""
        last = self._page(0, end, 1, descending=True)
        return bool(len(last)) and self._key_at(last, 0) < start

    def _read_one(self, key: int) -> Generator[SourceBatch, None, int]:
        """Returns how many rows the key had."""
        rows = 0
        for sent, body in read_verified(self._server, self._between(key, key + 1), _ATTEMPTS):
            batch = self._server.read_body(body, partial(self._decode, sent))
            self._check_keys(batch, key, key + 1)
            rows += len(batch)
            yield batch
        return rows

    def _between(self, start: int, end: int) -> Statement:
        low, high = (None if bound in (0, _END) else str(UUID(int=bound)) for bound in (start, end))
        return self._statement.between(self._key, low, high)

    def _page(self, start: int, end: int, fetch: int, descending: bool = False) -> SourceBatch:
        statement = self._between(start, end).then_by(self._key + " DESC" * descending)
        page = self._server.page(statement, 0, fetch, partial(self._decode, statement), len)
        self._check_keys(page, start, end, descending)
        return page

    def _check_keys(self, page: SourceBatch, start: int, end: int, descending: bool = False) -> None:
        if not len(page):
            return
        uuids = _uuids(page)[::-1] if descending else _uuids(page)
        in_order = pc.all(pc.less_equal(uuids[:-1], uuids[1:]), min_count=0).as_py()
        if uuids.null_count or not in_order or not all(start <= self._key_at(page, row) < end for row in (0, -1)):
            raise Refused(f"{self._server.name} sent rows outside the order or the bounds that were asked for.")

    def _key_at(self, page: SourceBatch, row: int) -> int:
        assert page.records is not None
        key = page.records[row].as_py()
        if not re.match(_KEY, key):
            raise Refused(f"{self._server.name} has keys that are not UUIDs in lower case.")
        return UUID(key[:_UUID_LENGTH]).int


def _uuids(page: SourceBatch) -> pa.Array:
    assert page.records is not None
    return pc.binary_slice(page.records.view(pa.binary()), 0, _UUID_LENGTH)

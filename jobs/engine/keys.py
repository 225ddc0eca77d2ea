"""Finds the rows of a MERGE that share their key with another, in bounded memory."""

import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing

import pyarrow as pa
import pyarrow.compute as pc

from connections.connectors.base.batch import Batch, pack, unpack
from connections.connectors.base.spool import Spool
from connections.connectors.base.target import TargetColumn
from jobs.engine.mapper import Mapped, set_aside
from jobs.engine.report import Reason

_PART_BYTES = 24 * 2**20
_NO_ROWS = pa.array([], pa.int64())


class KeySieve:
    """It sees every row first, and then sifts them. A row that was rejected for another reason counts too."""

    def __init__(self, columns: Sequence[TargetColumn]) -> None:
        self._key = [column for column in columns if column.in_key]
        self._names = [str(number) for number in range(len(self._key))]
        self._latest = next((column.name for column in columns if column.decides_latest), "")
        self._seen, self._bytes = Spool(in_memory=_PART_BYTES), 0
        self._verdicts: tuple[pa.Array, pa.Array] | None = None

    def close(self) -> None:
        self._seen.close()

    def see(self, batch: Batch) -> None:
        key = (batch.data[column.name] for column in self._key)
        trimmed = [
            pc.utf8_rtrim(each, " ") if column.is_padded else each for each, column in zip(key, self._key, strict=True)
        ]
        latest = {"latest": batch.data[self._latest]} if self._latest else {}
        rows = pa.table({**dict(zip(self._names, trimmed, strict=True)), **latest, "number": batch.identity["number"]})
        self._bytes += rows.nbytes
        self._seen.append(pack(rows.drop_null()))

    def sift(self, batch: Batch) -> Mapped:
        if self._verdicts is None:
            repeated, superseded = zip((_NO_ROWS, _NO_ROWS), *map(self._judge, self._parts()), strict=True)
            self._verdicts = pa.concat_arrays(repeated).sort(), pa.concat_arrays(superseded).sort()
        numbers = batch.identity["number"].combine_chunks()
        is_repeated, is_superseded = (_among(numbers, verdict) for verdict in self._verdicts)
        if not is_repeated.true_count and not is_superseded.true_count:
            return Mapped(batch)
        names = ", ".join(column.name for column in self._key)
        same = f"key ({names}) and the same {self._latest}" if self._latest else f"key ({names})"
        reasons = {
            row: [Reason(None, f"has the same {same} as another")]
            for row in pc.indices_nonzero(is_repeated).to_pylist()
        }
        rejected = set_aside(batch, reasons) if reasons else None
        kept = batch.filter(pc.invert(pc.or_(is_repeated, is_superseded)))
        return Mapped(kept, rejected=rejected, rows_unchanged=is_superseded.true_count)

    def _parts(self) -> Iterator[pa.Table]:
        """All rows of one key are in the same part."""
        count = self._bytes // _PART_BYTES + 1
        with ExitStack() as stack:
            parts = [self._seen]
            if count > 1:
                parts = [stack.enter_context(closing(Spool(in_memory=1))) for _ in range(count)]
                for rows in _tables_in(self._seen):
                    places = pa.array([zlib.crc32(key) % count for key in self._joined(rows).to_pylist()], pa.int32())
                    for place, part in enumerate(parts):
                        part.append(pack(rows.filter(pc.equal(places, place))))
            for part in parts:
                if tables := list(_tables_in(part)):
                    yield pa.concat_tables(tables)

    def _joined(self, rows: pa.Table) -> pa.ChunkedArray:
        texts = (
            each if pa.types.is_fixed_size_binary(each.type) else each.cast(pa.string())
            for each in rows.select(self._names).columns
        )
        return pc.binary_join_element_wise(*(each.cast(pa.binary()) for each in texts), b"")

    def _judge(self, rows: pa.Table) -> tuple[pa.Array, pa.Array]:
        """The numbers of the rows that are repeated, and of those that a later one supersedes."""
        rows, superseded = self._sharing_a_key(rows), _NO_ROWS
        if self._latest and len(rows):
            is_latest = pc.equal(rows["latest"], rows["latest_max"])
            superseded = rows["number"].filter(pc.invert(is_latest)).combine_chunks()
            rows = self._sharing_a_key(rows.filter(is_latest).drop_columns(["latest_max", "count_all"]))
        return rows["number"].combine_chunks(), superseded

    def _sharing_a_key(self, rows: pa.Table) -> pa.Table:
        totals = [([], "count_all"), *([("latest", "max")] if self._latest else [])]
        groups = rows.group_by(self._names, use_threads=False).aggregate(totals)
        shared = groups.filter(pc.greater(groups["count_all"], 1))
        return rows.join(shared, self._names, join_type="inner", use_threads=False) if len(shared) else rows[:0]


def _among(numbers: pa.Array, listed: pa.Array) -> pa.Array:
    """Both are in order, so only a stretch of the list need be looked at."""
    if len(numbers) and len(listed):
        start, end = pc.search_sorted(listed, pa.array([numbers[0].as_py(), numbers[-1].as_py() + 1])).to_pylist()
        listed = listed[start:end]
    return pc.is_in(numbers, listed)


def _tables_in(spool: Spool) -> Iterator[pa.Table]:
    return (table for stored in spool for table in unpack(stored))

"""Pseudonyms, shifted dates and masks. The key stays in this process."""

import hmac
import json
from collections.abc import Callable
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

from connections.connectors.base.batch import as_text
from connections.connectors.base.types import Kind
from jobs.engine.flow.columns import Column
from jobs.engine.flow.parts import Operation
from jobs.engine.flow.sheet import Sheet, only
from jobs.engine.operations.converting import OUT_OF_RANGE, out_of_range
from jobs.engine.report import Reason

PSEUDONYM_LENGTH = 32
MOST_DAYS_SHIFTED = 365
MASK = "***"

_UUID = r"^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$"
_REMEMBERED = 100_000
_REMEMBERED_BYTES = 16 * 2**20


def _signer(key: bytes, purpose: bytes) -> Callable[[bytes], bytes]:
    """Tables keep what this gives, so it must never change."""
    begun = hmac.new(key, purpose + b"\0", "sha256")

    def sign(value: bytes) -> bytes:
        each = begun.copy()
        each.update(value)
        return each.digest()

    return sign


def _spelt_alike(values: pa.Array, kind: Kind) -> pa.Array:
    """One source has an identifier as a number or a UUID, and another as text, in capitals or with padding."""
    texts = as_text(values, kind)
    if kind is Kind.DECIMAL:
        return pc.replace_substring_regex(texts, r"\.0+$|(\.\d*[1-9])0+$", r"\1")
    if kind is Kind.DOUBLE:
        return pa.array([f"{Decimal(repr(value)).normalize():f}" for value in values.to_pylist()], pa.string())
    if kind is Kind.JSON:
        texts = pa.array([json.loads(text) if text[0] == '"' else text for text in texts.to_pylist()], pa.string())
    elif kind is not Kind.STRING:
        return texts
    texts = pc.utf8_trim_whitespace(texts)
    return pc.if_else(pc.match_substring_regex(texts, _UUID), pc.ascii_lower(texts), texts)


class _Remembering:
    """Patients recur, and a signature costs far more than a look-up in Arrow."""

    def __init__(self, compute: Callable[[pa.Array], pa.Array]) -> None:
        self._compute = compute
        self._known: pa.RecordBatch | None = None

    def __call__(self, values: pa.Array) -> pa.Array:
        known = self._known
        if known is not None and (len(known) >= _REMEMBERED or known.nbytes >= _REMEMBERED_BYTES):
            known = None
        places = pa.nulls(len(values), pa.int32()) if known is None else pc.index_in(values, known["value"])
        if known is None or places.null_count > values.null_count:
            new = pc.unique(values.filter(places.is_null()).drop_null())
            found = pa.record_batch({"value": new, "result": self._compute(new)})
            places = pc.coalesce(places, pc.add(pc.index_in(values, new), pa.scalar(len(known or ()), pa.int32())))
            self._known = known = found if known is None else pa.concat_batches([known, found])
        return known["result"].take(places)


class Pseudonym(Operation):
    def __init__(self, column: Column, result: Column) -> None:
        self._column, self._result = column, result
        self._pseudonyms_of = _Remembering(self._signed)

    def apply(self, sheet: Sheet) -> None:
        sheet[self._result] = self._pseudonyms_of(sheet.usable_values(self._column))

    def _signed(self, values: pa.Array) -> pa.Array:
        sign = _signer(self.context.library.pseudonym_key, b"pseudonym")
        texts = _spelt_alike(values, self._column.type.kind).cast(pa.binary()).to_pylist()
        # A blank would make one patient of all who have no identifier.
        return pa.array([sign(text).hex()[:PSEUDONYM_LENGTH] if text else None for text in texts], pa.string())


class Shift(Operation):
    """Back by whole days, so that the time between two of a patient's events stays exactly what it was."""

    def __init__(self, pseudonym: Column, patient: str, pairs: list[tuple[Column, Column]]) -> None:
        self._pseudonym, self._patient, self._pairs = pseudonym, patient, pairs
        self._days_of = _Remembering(self._signed)

    def _signed(self, pseudonyms: pa.Array) -> pa.Array:
        sign = _signer(self.context.library.pseudonym_key, b"shift")
        signatures = map(sign, pseudonyms.cast(pa.binary()).to_pylist())
        return pa.array([1 + int.from_bytes(each[:8]) % MOST_DAYS_SHIFTED for each in signatures], pa.int32())

    def apply(self, sheet: Sheet) -> None:
        days = self._days_of(sheet[self._pseudonym])
        for column, result in self._pairs:
            values, usable = sheet[column], sheet.usable(result)
            if column.type.kind is Kind.DATE:
                shifted = pc.subtract(values.view(pa.int32()), days).view(values.type)
            else:
                shifted = pc.subtract(values.view(pa.int64()), pc.multiply(days, 86_400 * 10**6)).view(values.type)
            nobody = pc.and_(pc.and_(values.is_valid(), days.is_null()), usable)
            sheet.reject(nobody, Reason(column.name, f'cannot be shifted, as "{self._patient}" is empty'), result)
            if (unfit := out_of_range(shifted, column.type)) is not None:
                sheet.reject(pc.and_(unfit, usable), Reason(column.name, f"{OUT_OF_RANGE} once shifted"), result)
                shifted = only(shifted, pc.invert(unfit))
            sheet[result] = shifted


class Mask(Operation):
    def __init__(self, column: Column, result: Column, first: int, last: int) -> None:
        self._column, self._result, self._first, self._last = column, result, first, last

    def apply(self, sheet: Sheet) -> None:
        texts = pc.utf8_trim_whitespace(as_text(sheet[self._column], self._column.type.kind))
        start = pc.utf8_slice_codeunits(texts, 0, self._first)
        end = pc.utf8_slice_codeunits(texts, -self._last) if self._last else ""
        # Of a value that is too short to have anything hidden, nothing is shown.
        is_long = pc.greater(pc.utf8_length(texts), self._first + self._last)
        sheet[self._result] = pc.if_else(is_long, pc.binary_join_element_wise(start, MASK, end, ""), MASK)

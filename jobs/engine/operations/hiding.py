"""Pseudonyms, shifted dates and masks. The key stays in this process."""

import hmac
import json
from collections.abc import Callable
from decimal import Decimal
from functools import lru_cache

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


class Pseudonym(Operation):
    def __init__(self, column: Column, result: Column) -> None:
        self._column, self._result = column, result

    def start(self) -> None:
        sign = _signer(self.context.library.pseudonym_key, b"pseudonym")
        # A blank would make one patient of all who have no identifier.
        self._of = lru_cache(_REMEMBERED)(lambda text: sign(text).hex()[:PSEUDONYM_LENGTH] if text else None)

    def apply(self, sheet: Sheet) -> None:
        codes = pc.dictionary_encode(sheet.usable_values(self._column))
        distinct = _spelt_alike(codes.dictionary, self._column.type.kind).cast(pa.binary()).to_pylist()
        sheet[self._result] = pa.array(list(map(self._of, distinct)), pa.string()).take(codes.indices)


class Shift(Operation):
    """Back by whole days, so that the time between two of a patient's events stays exactly what it was."""

    def __init__(self, pseudonym: Column, patient: str, pairs: list[tuple[Column, Column]]) -> None:
        self._pseudonym, self._patient, self._pairs = pseudonym, patient, pairs

    def start(self) -> None:
        sign = _signer(self.context.library.pseudonym_key, b"shift")
        self._days_of = lru_cache(_REMEMBERED)(lambda text: 1 + int.from_bytes(sign(text)[:8]) % MOST_DAYS_SHIFTED)

    def apply(self, sheet: Sheet) -> None:
        codes = pc.dictionary_encode(sheet[self._pseudonym])
        distinct = codes.dictionary.cast(pa.binary()).to_pylist()
        days = pa.array(list(map(self._days_of, distinct)), pa.int32()).take(codes.indices)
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

"""A claim names a record, and the origin that holds rows of it in the place of the claimant's."""

import pyarrow as pa
import pyarrow.compute as pc

from jobs.engine.fingerprints import digest_of

_HOLDER_LENGTH = 16


def claims_on(records: pa.Array, holder: str) -> pa.Array:
    return pc.binary_join_element_wise(_mark(holder), records, "")


def claimed_in(claims: pa.Array) -> pa.Array:
    """The record of each."""
    return pc.utf8_slice_codeunits(claims, _HOLDER_LENGTH)


def claimed_from(claims: pa.Array, holder: str) -> pa.Array:
    return claimed_in(claims.filter(pc.starts_with(claims, _mark(holder))))


def _mark(holder: str) -> str:
    return digest_of(holder)[:_HOLDER_LENGTH]

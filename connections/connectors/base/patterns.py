"""Searches in whole columns of text. A pattern is RE2's, and must match from end to end."""

import pyarrow as pa
import pyarrow.compute as pc


def matches(texts: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(texts, f"^(?:{pattern})$")


def all_match(texts: pa.Array, pattern: str) -> bool:
    """Nulls aside, in half the time of `matches`. The pattern must match nothing but ASCII."""
    if not len(texts := texts.drop_null().view(pa.binary())):
        return True
    # No text in UTF-8 has this byte.
    joined = pc.binary_join(pa.ListArray.from_arrays([0, len(texts)], texts), b"\xff")
    return bool(matches(joined, rf"(?:{pattern})(?:\xff(?:{pattern}))*")[0].as_py())


def holds(texts: pa.Array, characters: str) -> bool:
    """Whether any text may have one of them. This is many times quicker than a look at each."""
    data = texts.buffers()[2].to_pybytes()
    return any(character.encode()[-1] in data for character in characters)

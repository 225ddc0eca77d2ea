"""Whether texts match a pattern from end to end. The syntax is RE2's."""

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

import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from connections.connectors.base.patterns import all_match, matches


@given(st.lists(st.none() | st.text("12-\n\0ÿ", max_size=3), max_size=4), st.sampled_from([r"-?\d+", "1|22", r"\d*"]))
def test_all_match_where_each_does(texts, pattern):
    texts = pa.array(["first", *texts], pa.string())[1:]
    assert all_match(texts, pattern) == (not matches(texts, pattern).false_count)

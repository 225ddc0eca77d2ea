import re
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from connections.connectors.base.errors import StepError
from connections.connectors.fhir.hfql.parser import parse
from connections.connectors.fhir.hfql.writing import write

START = "SELECT id FROM Patient WHERE "
AWKWARD = st.text(st.sampled_from("'\\\"`(),|$:*/\n\t uač1😀"), min_size=1, max_size=8).filter(str.strip)


def written(term, value):
    return write(parse(START + term), {"v": value}).removeprefix(START)


@pytest.mark.parametrize(
    ("term", "value", "expected"),
    [
        ("gender = $v", "male", "gender IN ('male')"),
        ("gender = :v", "a' OR '1", r"gender IN ('a\u0027 OR \u00271')"),
        ("active = $v", True, "active IN (true)"),
        ("multipleBirth = $v", 2, "multipleBirth IN (2)"),
        ("gender IN $v", ["a", "b)"], r"gender IN ('a' | 'b\u0029')"),
        ("gender IN('x', $v)", ["a", "b"], "gender IN ('x' | 'a' | 'b')"),
        ("id = $v", 12, "id IN ('12')"),
        ("meta.lastUpdated >= $v", "2025-01-01T00:00:00+01:00", "meta.lastUpdated >= '2025-01-01T00:00:00+01:00'"),
        ("value.value > $v", -1e-7, "value.value > (-0.0000001)"),
        ("name.where(use in $v).exists()", ["a\\", "$v"], r"name.where(use in ('a\u005c' | '\u0024v')).exists()"),
        ("id IN search_match('date', 'ge' + $v)", "2025-01-01", "id IN search_match('date', 'ge2025-01-01')"),
        ("id IN search_match('code', 's|' + $v)", ["a", 1], "id IN search_match('code', 's|a,s|1')"),
        ("id IN search_match('family', $v)", "a', b", r"id IN search_match('family', 'a\'\, b')"),
    ],
)
def test_a_value_is_written_for_its_place(term, value, expected):
    assert written(term, value) == expected


@pytest.mark.parametrize(
    ("term", "value", "cause"),
    [
        ("gender = $v", " ", "is empty"),
        ("gender IN $v", [], "is empty"),
        ("id IN search_match('family', $v)", "", "is empty"),
        ("id IN search_match('family', $v)", "planted\\", "would not take as text"),
        ("id IN search_match('identifier', $v)", "planted|", "would not take as text"),
        ("id IN search_match('family', $v)", ",planted", "comma with nothing"),
        ("id IN search_match('date', $v)", "ne2025,planted", "begins like a comparison"),
        ("id IN search_match('date', '2024,' + $v)", ">planted", "begins like a comparison"),
        ("id IN search_match('code', $v + '|' + $v)", ["planted", "b"], "second list"),
        ("id = $v", "planted,b", "no id or time"),
        ("meta.lastUpdated > $v", ["2024", "2025"], "is a list"),
        ("multipleBirth = $v", -1, "is negative"),
    ],
)
def test_a_value_that_would_not_stay_one_is_refused(term, value, cause):
    with pytest.raises(StepError, match=f"The parameter v .*{cause}") as raised:
        written(term, value)
    assert "planted" not in str(raised.value)


@given(AWKWARD)
def test_fhirpath_gets_any_text_back_with_nothing_for_the_lexer_to_see(value):
    inside = re.fullmatch(r"name\.where\(text = '([^'()`\"*\n]*)'\)", written("name.where(text = $v)", value))[1]
    assert re.sub(r"\\u(....)", lambda escape: chr(int(escape[1], 16)), inside) == value


@pytest.mark.parametrize("family", ["a' OR 'b", "a, b", "(a", "č 😀", ":v"])
@pytest.mark.parametrize(
    "term", ["name.family = $v", "name.where(family = :v).exists()", "id IN search_match('family', $v)"]
)
def test_a_value_finds_only_itself(fhir, term, family):
    for id, name in {"wanted": family, "a": "a", "b": "b"}.items():
        fhir.put(id, name=[{"family": name}])
    assert fhir.ids(f"WHERE {term}", {"v": family}) == ["wanted"]


def test_limit_takes_a_whole_number(fhir):
    fhir.patients(5)
    assert fhir.ids("LIMIT $n", {"n": 2}) == ["p00", "p01"]
    with pytest.raises(StepError, match="whole number"):
        fhir.ids("LIMIT $n", {"n": "2 ORDER BY id"})


def test_an_id_that_begins_like_a_comparison_is_a_value(fhir):
    fhir.put("a", name=[{"family": "eb3f09"}])
    assert fhir.ids("WHERE id IN search_match('family', $id)", {"id": "eb3f09"}) == ["a"]


def test_conditions_can_stand_anywhere_in_where(fhir):
    ids, year = fhir.patients(6), {"since": "2024-01-01T00:00:00Z", "until": "2025-01-01T00:00:00Z"}
    fhir.put("later", at=datetime(2025, 6, 1, tzinfo=UTC))
    assert fhir.ids("WHERE meta.lastUpdated >= $since AND meta.lastUpdated < $until", year) == ids
    rest = "WHERE name.family > $low AND active = true AND name.family < 'Patient 04'"
    assert fhir.ids(rest, {"low": "Patient 00"}) == ["p02"]
    assert fhir.queries[-1].endswith("(true) AND ((name.family > 'Patient 00') and (name.family < 'Patient 04'))")

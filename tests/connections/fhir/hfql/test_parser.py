import pytest

from connections.connectors.base.errors import QueryError
from connections.connectors.fhir.hfql.parser import parse
from connections.connectors.fhir.hfql.writing import write
from connections.connectors.fhir.options import FhirConnection
from connections.connectors.registry import inspect_query

CONNECTION = FhirConnection.parse({"name": "it", "type": "fhir", "url": "https://fhir.example.org"})


def test_columns_have_the_names_that_the_server_gives_them():
    shape = inspect_query(
        "from Patient select id, Given:name[0].given[1], name.where(use = 'a, (b)').family as family,\n"
        "id, 'x'+ gender AS marked, group",
        CONNECTION,
    )
    assert [(column.name, column.path) for column in shape.columns] == [
        ("id", "id"),
        ("Given", "name[0].given[1]"),
        ("family", "name.where(use = 'a, (b)').family"),
        ("id2", "id"),
        ("marked", "'x' + gender"),
        ("group", "group"),
    ]
    assert (shape.parameters, shape.is_open) == ((), False)


def test_a_star_leaves_the_columns_open():
    shape = inspect_query("SELECT *, id AS own FROM Patient", CONNECTION)
    assert ([column.name for column in shape.columns], shape.is_open) == (["own"], True)


def test_parameters_are_found_everywhere_but_in_strings_and_aliases():
    query = """SELECT a:b, c: name.where($this.use = :use or text = '$no' /* $no */) FROM Patient
        WHERE gender = $gender AND id IN search_match('family:exact', 'x:no' + :family) AND id IN $ids
        AND birthDate > $born.toDate() LIMIT :most"""
    assert inspect_query(query, CONNECTION).parameters == ("use", "gender", "family", "ids", "born", "most")


def test_aliases_are_written_in_the_form_that_hapi_reads():
    assert write(parse("FROM Patient SELECT a + b AS c LIMIT 5"), {}) == "SELECT c: a + b FROM Patient"
    assert (
        write(parse("FROM Patient SELECT n: count(*), gender GROUP BY gender ORDER BY n desc"), {})
        == "SELECT count(*) AS n, gender FROM Patient GROUP BY gender ORDER BY n DESC"
    )


@pytest.mark.parametrize(
    ("marked", "cause"),
    [
        ("^", "ends before SELECT"),
        ("^DELETE FROM Patient", "Expected one of SELECT"),
        ("SELECT id^", "ends before FROM"),
        ("SELECT id,\n  ^FROM Patient", "Expected a column"),
        ("SELECT id ^AS FROM Patient", "name after AS"),
        ("SELECT id AS a,\r\n ^a: gender FROM Patient", 'Two columns are named "a"'),
        ("SELECT * AS ^a FROM Patient", "many columns"),
        ("SELECT id FROM ^patient", "type of resource"),
        ("SELECT id FROM Patient ^FROM Patient", "only once"),
        ("SELECT id FROM Patient^;", "cannot have ';'"),
        ("SELECT name.where^(use = 'x' FROM Patient", "never closed"),
        ("SELECT name^) FROM Patient", "closes nothing"),
        ("SELECT name.where(text = ^':)') FROM Patient", "counts brackets"),
        ("SELECT ^name.where(use = $use) FROM Patient", "needs a name"),
        ("SELECT id FROM Patient WHERE gender = ^'male", "never closed"),
        ("SELECT id FROM Patient WHERE gender = ^male", "quoted string"),
        ("SELECT id FROM Patient WHERE gender = 'a' ^OR gender = 'b'", "Expected one of GROUP"),
        ("SELECT id FROM Patient WHERE gender IN ('a' ^'b')", "Expected )"),
        ("SELECT id FROM Patient WHERE gender != ^'a\\' or \\'b'", "drops the backslash"),
        ("SELECT id FROM Patient WHERE birthDate > ^@2000", "goes in brackets"),
        ("SELECT id FROM Patient WHERE ^name IN search_match('a', 'b')", "id IN search_match"),
        ("SELECT id FROM Patient WHERE ^name.exists() or active AND active = true", "in two ways"),
        ("SELECT id FROM Patient WHERE ^Patient.id != 'a'", "would take this comparison"),
        ("SELECT gender FROM Patient GROUP BY ^gender", "ignores GROUP BY"),
        ("SELECT count(*), ^gender FROM Patient", "must be in GROUP BY"),
        ("SELECT count(*) FROM Patient GROUP BY ^name.first()", "plain paths"),
        ("SELECT id FROM Patient ORDER BY ^gender", "selected column"),
        ("SELECT id FROM Patient LIMIT ^0", "number of rows"),
        ("SELECT id FROM Patient LIMIT 5 ^OFFSET 5", "Expected one of"),
        pytest.param("^SELECT " + "a" * 200_000, "at most 200,000", id="too long"),
        pytest.param("SELECT " + "a, " * 1000 + "^a FROM Patient", "at most 1,000 columns", id="too wide"),
    ],
)
def test_a_mistake_is_found_at_its_place(marked, cause):
    lines = marked.partition("^")[0].split("\n")
    with pytest.raises(QueryError) as raised:
        parse(marked.replace("^", ""))
    assert cause in str(raised.value)
    assert (raised.value.line, raised.value.column) == (len(lines), len(lines[-1]) + 1)

import pytest

from connections.connectors.base.names import TableName
from projects.problems import InvalidDefinition
from tests.connections.mongodb.driving import connection


@pytest.mark.parametrize(
    ("pasted", "stored", "database", "uses_tls"),
    [
        (
            "mongodb+srv://etl:s%40cret@c0.example.org/?retryWrites=true&w=majority&appName=C0",
            "mongodb+srv://etl@c0.example.org/?retryWrites=true&w=majority&appName=C0",
            "",
            True,
        ),
        ("mongodb://etl:s@cret@db", "mongodb://etl@db/", "", False),
        ("mongodb://etl:s%40cret@admin?ssl=true", "mongodb://etl@admin/?ssl=true", "", True),
        ("mongodb://etl:s%40cret@a/admin?3t.uriVersion=3", "mongodb://etl@a/admin?3t.uriVersion=3", "", False),
        ("mongodb://etl:s%40cret@a:1,[::1]:2/x?replicaSet=r", "mongodb://etl@a:1,[::1]:2/x?replicaSet=r", "x", False),
    ],
)
def test_a_pasted_url_is_stored_without_its_password(pasted, stored, database, uses_tls):
    parsed = connection(pasted, database="")
    assert (parsed.url, parsed.user, parsed.secret("password")) == (stored, "etl", "s@cret")
    assert (parsed.database_name, parsed.uses_tls, connection(stored).url) == (database, uses_tls, stored)


@pytest.mark.parametrize(
    "end",
    [
        "db/x?tlsCAFile=/hidden",
        "db/x?tlsCertificateKeyFile=/hidden",
        "db/x?authMechanism=MONGODB-AWS",
        "db/x?authMechanism=MONGODB-OIDC",
        "db/x?authMechanism=MONGODB-X509",
        "db/x?authMechanism=GSSAPI",
        "db/x?authMechanismProperties=ENVIRONMENT:hidden",
        "db/x?proxyHost=hidden",
        "db/x?tls=true&ssl=false",
        "db/x?w=1;tlsCAFile=hidden",
        "%2Ftmp%2Fhidden.sock/x",
        "hidden.sock/x",
        "etl:hid/den@db/x",
        "a,b/x?directConnection=true",
    ],
)
def test_a_url_cannot_use_what_is_the_workers_own(end):
    with pytest.raises(InvalidDefinition) as refused:
        connection(f"mongodb://{end}")
    [problem] = refused.value.problems
    assert (problem.location, "hid" in problem.message) == (("url",), False)


@pytest.mark.parametrize(
    ("url", "options", "field"),
    [
        ("mongodb://db/admin", {"database": ""}, "database"),
        ("mongodb://db/", {"database": "Local"}, "database"),
        ("mongodb://etl@db/", {}, "password"),
        ("mongodb://db/", {"password": "x"}, "username"),
        ("mongodb://etl:x@db/?authMechanism=PLAIN", {}, "url"),
    ],
)
def test_what_is_lacking_is_named(url, options, field):
    assert [problem.location for problem in connection(url, **options).problems()] == [(field,)]


def test_a_stored_password_is_not_sent_to_another_place_or_in_a_weaker_way():
    ends = ["a/", "b/", "a:1/", "a/?tls=true", "a/?tls=true&tlsInsecure=true", "a/?tls=true&authMechanism=PLAIN"]
    assert len({connection(f"mongodb://{end}").address for end in ends}) == len(ends)
    assert connection("mongodb://a/").address == connection("mongodb://A:27017/other?w=1").address


def test_names_that_mongodb_would_read_as_something_else_are_refused():
    problems = connection("mongodb://db/").table_problems(TableName.parse("system.js"), ["_id", "a.b", "$set", "a$"])
    assert [p.location for p in problems] == [("table",), ("mapping", 1, "column"), ("mapping", 2, "column")]

import ssl

import pytest
import trustme
import yaml

from connections.diagnosis import connection_test
from etlportal.demo.sample_server import Login, Repository, SampleServer
from projects.problems import InvalidDefinition
from tests import programs, servers
from tests.conftest import missing
from tests.warehouses.postgresql import PostgresWarehouse

AUTHORITY = trustme.CA()
CERTIFICATE = AUTHORITY.issue_cert("right.test")
CA, OTHER_CA = (each.cert_pem.bytes().decode() for each in (AUTHORITY, trustme.CA()))
HTTPS = {"type": "openehr", "url": "https://right.test/rest", "username": "etl"}
POSTGRES = {"type": "postgresql", "url": "postgresql://etl@right.test/dwh"}


@pytest.fixture(autouse=True)
def names(network):
    network.names = {"right.test": [servers.HOST], "wrong.test": [servers.HOST]}


@pytest.fixture
def https(network):
    server = SampleServer(Repository(), login=Login("etl", "pw"))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    CERTIFICATE.configure_cert(context)
    server._listener.socket = context.wrap_socket(server._listener.socket, server_side=True)
    network.own.add(server._listener.server_port)
    url, token_url = (
        u.replace("http://127.0.0.1", "https://right.test") for u in (server.ehrbase_url, server.token_url)
    )
    with server:
        yield HTTPS | {"url": url, "password": "pw", "token_url": token_url, "client_id": "etlportal"}


@pytest.fixture(scope="module")
def tls_server():
    try:
        with servers.postgresql(tls=CERTIFICATE.private_key_and_cert_chain_pem.bytes()) as server:
            yield server
    except programs.MissingServer as error:
        missing(error)


@pytest.fixture
def tls_warehouse(tls_server, network):
    network.own.add(tls_server.port)
    warehouse = PostgresWarehouse(tls_server)
    warehouse.connection["url"] = warehouse.connection["url"].replace(servers.HOST, "right.test") + "?ssl=true"
    return warehouse


@pytest.fixture
def tls_postgres(tls_warehouse):
    return tls_warehouse.connection


@pytest.mark.parametrize("kind", ["https", "tls_postgres"])
@pytest.mark.parametrize(
    ("host", "ca", "failed", "words"),
    [
        ("right.test", CA, None, ""),
        ("right.test", OTHER_CA + CA, None, ""),
        ("right.test", "", "tls", "not trusted here"),
        ("right.test", OTHER_CA, "tls", "not trusted here"),
        ("wrong.test", CA, "tls", "for another host name"),
    ],
    ids=["its CA", "a bundle", "no CA", "another CA", "another name"],
)
def test_the_certificate_and_its_name_are_checked(request, saved, kind, host, ca, failed, words):
    options = request.getfixturevalue(kind)
    found = connection_test(
        connection=saved(options, url=options["url"].replace("right.test", host), ca_certificate=ca)
    )
    assert found.failed == failed
    assert words in found.message


def test_a_ca_makes_postgresql_check_the_name_unless_the_url_says_verify_ca(saved, tls_postgres):
    url = tls_postgres["url"].replace("right", "wrong").partition("?")[0]
    assert connection_test(connection=saved(tls_postgres, url=url, ca_certificate=CA)).failed == "tls"
    assert connection_test(connection=saved(tls_postgres, url=f"{url}?sslmode=verify-ca", ca_certificate=CA)).ok
    [problem] = saved(tls_postgres, url=f"{url}?sslmode=require", ca_certificate=CA).problems()
    assert problem.location == ("ca_certificate",)


def test_a_project_file_with_a_ca_loads_a_table(portal, cdr, tls_warehouse):
    tls_warehouse.connection["ca_certificate"] = CA
    assert portal.load(tls_warehouse, {"n": "INTEGER"}, [[1], [2]])["status"] == "succeeded"
    assert tls_warehouse.column() == [1, 2]
    exported = yaml.safe_load(portal.command("export", "ward").out)
    assert exported["connections"][1]["ca_certificate"] == CA


@pytest.mark.parametrize("options", [HTTPS, POSTGRES])
@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("/etc/ssl/ca.pem", "Expected the text of a PEM"),
        (CA[:100] + CA[200:], "Expected the text of a PEM"),
        (CA + AUTHORITY.private_key_pem.bytes().decode(), "holds a private key"),
    ],
    ids=["a path", "damaged", "with its key"],
)
def test_only_certificates_are_taken(saved, options, text, words):
    with pytest.raises(InvalidDefinition, match=f"ca_certificate: .*{words}"):
        saved(options, ca_certificate=text)


def _with(option):
    return POSTGRES | {"url": f"{POSTGRES['url']}?{option}"}


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (HTTPS, {"ca_certificate": CA}),
        (HTTPS | {"ca_certificate": CA}, {"ca_certificate": OTHER_CA}),
        (_with("ssl=true"), {"ca_certificate": CA}),
        (_with("sslmode=verify-full"), _with("sslmode=verify-ca")),
        (_with("sslmode=require"), POSTGRES),
        (_with("channel_binding=require"), POSTGRES),
    ],
)
def test_a_change_that_lets_another_pose_as_the_server_needs_the_secret_again(saved, before, after):
    saved(before, password="pw")
    with pytest.raises(InvalidDefinition, match="password: The address has changed"):
        saved(before | after)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (HTTPS | {"ca_certificate": CA}, {"ca_certificate": CA.replace("\n", "\r\n").strip()}),
        (HTTPS | {"url": "http://right.test"}, {"ca_certificate": CA}),
        (_with("ssl=true"), _with("sslmode=verify-full&currentSchema=marts")),
        (_with("sslmode=disable"), POSTGRES),
    ],
)
def test_other_changes_keep_the_secret(saved, before, after):
    saved(before, password="pw")
    assert saved(before | after).secrets() == {"password": "pw"}

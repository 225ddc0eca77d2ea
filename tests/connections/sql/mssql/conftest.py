import os

import pytest

from tests.connections.sql.mssql.parser import VARIABLE, tsql_parser
from tests.connections.sql.mssql.script import ScriptedServer


@pytest.fixture(scope="package")
def parser_if_any(tmp_path_factory):
    if not (library := os.environ.get(VARIABLE)):
        yield None
        return
    with tsql_parser(library, tmp_path_factory.mktemp("parser")) as parse:
        yield parse


@pytest.fixture
def parser(parser_if_any):
    return parser_if_any or pytest.skip(f"{VARIABLE} does not name Microsoft.SqlServer.TransactSql.ScriptDom.dll.")


@pytest.fixture
def mssql(parser_if_any):
    """Where there is a parser, it has to accept every statement that the test has caused."""
    with ScriptedServer() as server:
        yield server
    if parser_if_any:
        verdicts = {sql: parser_if_any(sql) for sql in server.every_sql}
        assert {sql: told for sql, told in verdicts.items() if not told or told[0].startswith("error")} == {}

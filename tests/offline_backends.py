"""SQL Server's and Oracle's real backends, with no server.

As a plug-in (`pytest -p tests.offline_backends`), it also compiles for both whatever query a test runs. Loading
mssql-django changes Django for the whole process, so the suite does this in a process of its own.
"""

import re
from functools import cache
from pathlib import Path
from unittest.mock import MagicMock

import pytest
from django.core.exceptions import EmptyResultSet
from django.db.models.query import MAX_GET_RESULTS
from django.db.models.sql import compiler
from django.db.utils import ConnectionHandler

from etlportal.backends.configuration import database_settings

# The oldest versions that Django supports.
_ANSWERS = {
    "mssql": {"sql_server_version": 2017, "to_azure_sql_db": False},
    "oracle": {"oracle_version": (19, 0)},
}
_MOST_PARAMETERS = 2100


@cache
def offline(scheme):
    backend = ConnectionHandler({"default": database_settings(f"{scheme}://etl:pw@db.test/portal", Path())})["default"]
    vars(backend).update(_ANSWERS[scheme], ensure_connection=lambda: None, cursor=MagicMock(), autocommit=False)
    if scheme == "oracle":
        vars(backend).update(operators=backend._standard_operators, pattern_ops=backend._standard_pattern_ops)
    return backend


def compiled(query, scheme):
    """Raises where the backend refuses it, or its server is documented to."""
    backend = offline(scheme)
    copy = query.clone()
    if copy.select_for_update and copy.high_mark == MAX_GET_RESULTS:  # get() sets it only where it is allowed
        copy.clear_limits()
    translator = copy.get_compiler(connection=backend)
    result = translator.as_sql()
    for sql, parameters in result if isinstance(result, list) else [result]:
        if scheme == "mssql":
            assert len(parameters) < _MOST_PARAMETERS, "Too many parameters"
        elif translator.select:
            compared = [each for each, _, _ in translator.select] if copy.distinct or copy.group_by is True else []
            compared += [each.expression for each, _ in translator.get_order_by() if hasattr(each, "expression")]
            assert not [each for each in compared if each.output_field.db_type(backend) == "NCLOB"], sql
            assert not re.search(r"IN \(SELECT [^()]* ORDER BY [^()]*(?<!ONLY)\)", sql), sql
    return result


@pytest.fixture(autouse=True)
def every_query_compiles(monkeypatch):
    refusals = []

    def also_compiling(execute):
        def execute_sql(self, *arguments, **options):
            for scheme in _ANSWERS:
                try:
                    compiled(self.query, scheme)
                except EmptyResultSet:
                    pass
                except Exception as error:  # the product would take it for a fault of its own
                    refusals.append(f"{scheme}, {self.query.model.__name__}: {error!r}")
            return execute(self, *arguments, **options)

        return execute_sql

    for kind in (compiler.SQLCompiler, compiler.SQLInsertCompiler):
        monkeypatch.setattr(kind, "execute_sql", also_compiling(kind.execute_sql))
    yield
    assert not refusals, "\n".join(sorted(set(refusals)))

import pytest

from tests.executions.procedures import Database


@pytest.fixture
def database(request):
    return Database(request.getfixturevalue(getattr(request, "param", "postgres")))

import pytest

from tests.jobs.incremental.driving import Lab


@pytest.fixture
def lab(portal, sqlite):
    return Lab(portal, sqlite)

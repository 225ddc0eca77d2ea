import pytest

from tests.connections.rest.api import Api


@pytest.fixture
def api():
    with Api() as running:
        yield running


@pytest.fixture
def elsewhere():
    with Api() as running:
        yield running

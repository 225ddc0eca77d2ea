from contextlib import closing

import pytest

from tests.jobs.transforms.driving import Driver, new_sandbox


@pytest.fixture(scope="session")
def transform():
    """One sandbox serves all tests but those that exhaust it."""
    with closing(new_sandbox()) as sandbox:
        yield Driver(sandbox)

import os
import secrets
import shutil

import pytest
from pymongo import MongoClient

from tests.connections.mongodb.driving import Mongo
from tests.connections.mongodb.servers import StandIn, mongod


@pytest.fixture(scope="session")
def mongo_server():
    """Many systems have no package of it, so its absence is no failure even in CI."""
    if program := shutil.which("mongod"):
        with mongod(program) as url, MongoClient(url) as client:
            yield url, client
    elif url := os.environ.get("TEST_MONGODB_URL"):
        with MongoClient(url) as client:
            yield url, client
    else:
        pytest.skip("There is no mongod on the PATH, and TEST_MONGODB_URL is not set.")


@pytest.fixture
def mongo(mongo_server):
    url, client = mongo_server
    name = f"db_{secrets.token_hex(6)}"
    yield Mongo(url, client, name)
    client[name].command("dropAllUsersFromDatabase")
    client.drop_database(name)


@pytest.fixture
def stand_in(network):
    with StandIn() as server:
        network.own.add(server.port)
        yield server

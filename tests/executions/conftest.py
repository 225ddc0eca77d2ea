import os
import shutil
import subprocess

import psycopg
import pytest

from tests import servers
from tests.cluster import Cluster
from tests.conftest import missing
from tests.harness import ETLPORTAL


@pytest.fixture(scope="session")
def migrated(postgres_server, tmp_path_factory):
    """A database, and a home with the embedded one, that each test copies."""
    name, home = postgres_server.create_database(), tmp_path_factory.mktemp("home")
    environment = {**os.environ, "ETLPORTAL_HOME": str(home), "DJANGO_SETTINGS_MODULE": "etlportal.settings"}
    for more in ({"DATABASE_URL": postgres_server.url(name)}, {}):
        subprocess.run([ETLPORTAL, "migrate", "-v0"], env=environment | more, check=True)
    return name, home


@pytest.fixture
def redis():
    try:
        with servers.Redis() as server:
            yield server
    except servers.MissingServer as error:
        missing(error)


@pytest.fixture
def spread(tmp_path, server, mailbox, postgres_server, migrated, redis):
    """On Redis and PostgreSQL."""
    name = f"portal_{os.urandom(6).hex()}"
    with psycopg.connect(postgres_server.url("postgres"), autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name} TEMPLATE {migrated[0]}")
    cluster = Cluster(tmp_path, server, mailbox, postgres_server.url(name), redis)
    yield cluster
    cluster.end_all()


@pytest.fixture
def embedded(tmp_path, server, mailbox, migrated):
    cluster = Cluster(tmp_path, server, mailbox)
    shutil.copytree(migrated[1], cluster.home)
    yield cluster
    cluster.end_all()


@pytest.fixture(params=["spread", "embedded"])
def cluster(request):
    return request.getfixturevalue(request.param)

import socket
from contextlib import suppress

import psycopg
import pytest

from connections.connectors.registry import kind_named
from connections.services import connection_save
from projects.models import Project
from tests.servers import HOST


class Network:
    """Lets a test reach only the ports in `own`, and look up only the `names` that it made up."""

    def __init__(self):
        self.own = set()
        self.names = {}
        self.looked_up = []
        self.opened = []
        self.strays = []

    def admit(self, host, port):
        self.opened.append((host, port))
        if host != HOST or port not in self.own:
            self.strays.append((host, port))
            raise AssertionError(f"A socket was about to be opened to {host}:{port}.")


@pytest.fixture
def network(monkeypatch):
    network = Network()
    resolve, connect, connect_postgres = socket.getaddrinfo, socket.socket.connect, psycopg.connect

    def look_up(host, port, family=0, type=0, proto=0, flags=0):
        with suppress(socket.gaierror):
            return resolve(host, port, family, type, proto, socket.AI_NUMERICHOST)
        network.looked_up.append(host)
        if host not in network.names:
            raise socket.gaierror(socket.EAI_NONAME, "Not found")
        return [found for address in network.names[host] for found in look_up(address, port, family, type, proto)]

    def guarded(self, address):
        network.admit(*address[:2])
        return connect(self, address)

    def guarded_postgres(conninfo, **options):
        given = psycopg.conninfo.conninfo_to_dict(conninfo)
        for host, port in zip(given.get("hostaddr", given["host"]).split(","), given["port"].split(","), strict=True):
            network.admit(host, int(port))
        return connect_postgres(conninfo, **options)

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    monkeypatch.setattr(socket.socket, "connect", guarded)
    monkeypatch.setattr(psycopg, "connect", guarded_postgres)
    yield network
    assert network.strays == []


@pytest.fixture
def cdr(server, network):
    network.own.add(int(server.url.rpartition(":")[2]))
    return {"type": "openehr", "url": server.ehrbase_url}


@pytest.fixture
def dwh(postgres_server, network, request):
    network.own.add(postgres_server.port)
    return request.getfixturevalue("postgres").connection


@pytest.fixture
def saved(db):
    project = Project.objects.create(slug="tested", name="Tested")

    def save(options, **changes):
        options = {**options, "name": "it", **changes}
        definition = kind_named(options["type"]).definition_class.parse(options)
        return connection_save(project=project, definition=definition)

    return save

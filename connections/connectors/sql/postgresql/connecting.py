"""Opens a connection to PostgreSQL: only where the outbound rules permit, and with nothing of the worker's own."""

import os
import socket
import ssl
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

import psycopg

from connections.connectors.base.errors import StepError, TransientError
from connections.connectors.base.outbound import Endpoint, Forbidden, permitted_addresses
from connections.connectors.sql.postgresql.errors import connecting_error
from connections.connectors.sql.postgresql.options import PostgresConnection


def connect(connection: PostgresConnection, session_name: str, who: str) -> psycopg.Connection:
    settings = {"connect_timeout": str(connection.connect_seconds), **connection.settings}
    settings |= _places(settings, who) | {
        "user": connection.user,
        "password": connection.secret("password"),
        "application_name": session_name,
        "client_encoding": "UTF8",
        "keepalives_idle": "60",
        # The worker's own password file, certificate and Kerberos ticket are not the project's.
        "passfile": os.path.join(os.devnull, "none"),
        "sslcertmode": "disable",
        "gssencmode": "disable",
        "require_auth": "none,password,md5,scram-sha-256",
    }
    with _trusted_roots(connection) as roots:
        if settings["sslmode"].startswith("verify"):
            settings["sslrootcert"] = roots
        try:
            return psycopg.connect(
                psycopg.conninfo.make_conninfo("", **settings),
                autocommit=True,
                prepare_threshold=None,
                cursor_factory=psycopg.RawCursor,
            )
        except psycopg.Error as error:
            raise connecting_error(error, who) from None


def _places(settings: dict[str, str], who: str) -> dict[str, str]:
    """libpq opens its socket to `hostaddr`, and checks the certificate against `host`."""
    places: list[tuple[str, str, str]] = []
    for host, port in zip(settings["host"].split(","), settings["port"].split(","), strict=True):
        try:
            addresses = permitted_addresses(Endpoint(host, int(port), settings["dbname"]))
        except Forbidden as error:
            raise StepError(f"{who} {error}.", stage="address") from None
        except socket.gaierror:
            continue  # another of its hosts may be up
        places += [(host, address, port) for address in addresses]
    if not places:
        raise TransientError(f"{who} has a host name that could not be found.", stage="address")
    return dict(zip(("host", "hostaddr", "port"), map(",".join, zip(*places, strict=True)), strict=True))


@contextmanager
def _trusted_roots(connection: PostgresConnection) -> Iterator[str]:
    """libpq reads certificates only from a file."""
    if not connection.ca_certificate:
        yield ssl.get_default_verify_paths().cafile or "system"
        return
    with tempfile.NamedTemporaryFile("w", suffix=".pem") as file:
        file.write(connection.ca_certificate)
        file.flush()
        yield file.name

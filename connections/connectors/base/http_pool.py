"""urllib3's pools, made to open sockets only where the outbound rules permit."""

import logging
import socket
import ssl

import urllib3
from urllib3 import exceptions as failures
from urllib3.connection import HTTPConnection, HTTPSConnection
from urllib3.util import create_urllib3_context
from urllib3.util.connection import create_connection

from connections.connectors.base.outbound import Endpoint, permitted_addresses

# Its lines quote addresses, which may hold an API key or a patient's number.
logging.getLogger("urllib3").setLevel(logging.CRITICAL)


class HandshakeError(failures.SSLError):
    """TLS failed before any of the request was sent."""


def guarded_pool(size: int, ca_certificate: str) -> urllib3.PoolManager:
    """Its requests may raise `Forbidden`."""
    context = None
    if ca_certificate:
        context = create_urllib3_context()
        # Beside the system's, as a private server may have a public login provider.
        context.load_default_certs()
        context.load_verify_locations(cadata=ca_certificate)
    pool = urllib3.PoolManager(maxsize=size, retries=False, ssl_context=context)
    pool.pool_classes_by_scheme = {"http": _Pool, "https": _TlsPool}
    return pool


class _Connection(HTTPConnection):
    def _new_conn(self) -> socket.socket:
        """Only the socket gets the address. The Host header and the certificate's check keep the name."""
        try:
            addresses = permitted_addresses(Endpoint(self._dns_host, self.port))
        except socket.gaierror as error:
            raise failures.NameResolutionError(self.host, self, error) from error
        causes = []
        for address in addresses:
            try:
                return create_connection((address, self.port), self.timeout, socket_options=self.socket_options)
            except OSError as error:
                causes.append(f"{address}: {error}")
        raise failures.NewConnectionError(self, "; ".join(causes))


class _TlsConnection(_Connection, HTTPSConnection):
    def connect(self) -> None:
        try:
            super().connect()
        except ssl.SSLError as error:
            raise HandshakeError(error) from error


class _Pool(urllib3.HTTPConnectionPool):
    ConnectionCls = _Connection


class _TlsPool(urllib3.HTTPSConnectionPool):
    ConnectionCls = _TlsConnection

"""Every socket that the driver opens, also to servers that it discovers, goes where the outbound rules permit.

The driver has no setting for this, so the one function in which it connects is wrapped.
"""

import secrets
import socket
from contextlib import suppress
from weakref import WeakValueDictionary

from pymongo import pool_shared
from pymongo.pool_options import PoolOptions

from connections.connectors.base.outbound import Endpoint, Forbidden, permitted_addresses


class Sockets:
    """Those of the client that has this `name`. `refusal` says why one could not be opened."""

    def __init__(self) -> None:
        self.name = f"etlportal {secrets.token_hex(8)}"
        self.refusal = ""
        self._handles: list[socket.socket] = []
        _BY_NAME[self.name] = self

    @property
    def is_used(self) -> bool:
        return bool(self._handles)

    def add(self, opened: socket.socket) -> None:
        # TLS takes the socket itself over.
        self._handles.append(opened.dup())

    def cut(self) -> None:
        """Ends every wait for an answer."""
        while self._handles:
            with suppress(OSError, IndexError), self._handles.pop() as handle:
                handle.shutdown(socket.SHUT_RDWR)


_BY_NAME: WeakValueDictionary[str, Sockets] = WeakValueDictionary()
_connect = pool_shared._create_connection


def _connect_if_permitted(address: tuple[str, int | None], options: PoolOptions) -> socket.socket:
    sockets, (host, port) = _BY_NAME.get(options.appname or ""), address
    try:
        places = permitted_addresses(Endpoint(host, port or 0))
    except Forbidden as error:
        if sockets:
            sockets.refusal = str(error)
        raise OSError(f"{host} {error}") from None
    for place in places:
        try:
            opened = _connect((place, port), options)
        except OSError:
            if place == places[-1]:
                raise
        else:
            break
    if sockets:
        sockets.add(opened)
    return opened


pool_shared._create_connection = _connect_if_permitted

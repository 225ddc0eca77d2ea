"""The portal's database, as a connector's thread uses it."""

from collections.abc import Iterator
from contextlib import contextmanager

from django.db import connection


@contextmanager
def briefly_connected() -> Iterator[None]:
    """Nothing else closes the connection of a connector's thread, and an old one may not outlast a long step."""
    if connection.in_atomic_block:
        yield
        return
    connection.close()
    try:
        yield
    finally:
        connection.close()

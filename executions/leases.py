"""A running execution belongs to the one process that holds its lease."""

import os
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any

from django.db import DatabaseError, connection
from django.utils import timezone

from connections.connectors.base.control import Control
from executions.models import Execution, Status

LEASE = timedelta(seconds=45)
HEARTBEAT_SECONDS = 0.5


def fresh_lease() -> dict[str, Any]:
    return {
        "lease_holder": f"{socket.gethostname()}:{os.getpid()}",
        "lease_expires_at": timezone.now() + LEASE,
    }


def renew(execution: Execution) -> bool:
    """Also takes a lease over. False if it has gone to another process since the execution was read."""
    lease = fresh_lease()
    held = Execution.objects.filter(pk=execution.pk, status=Status.RUNNING, lease_holder=execution.lease_holder)
    if not held.update(**lease):
        return False
    execution.lease_holder = lease["lease_holder"]
    return True


def is_asked_to_stop(execution: Execution) -> bool:
    return Execution.objects.filter(pk=execution.pk, stop_requested=True).exists()


def is_abandoned(execution: Execution) -> bool:
    if execution.lease_expires_at is None or execution.lease_expires_at <= timezone.now():
        return True
    host, _, process = execution.lease_holder.rpartition(":")
    if host == socket.gethostname():
        try:
            os.kill(int(process), 0)  # sends nothing, and only asks whether the process exists
        except ProcessLookupError:
            return True
        except PermissionError:
            pass
    return False


@contextmanager
def heartbeat(execution: Execution, control: Control, on_beat: Callable[[], object]) -> Iterator[None]:
    """Keeps the lease during the block, and stops the work if the lease is lost or a stop is asked for."""
    ended = threading.Event()

    def beat() -> None:
        while not ended.wait(HEARTBEAT_SECONDS):
            try:
                if renew(execution) and not is_asked_to_stop(execution):
                    on_beat()
                else:
                    control.stop()
            except DatabaseError:
                with suppress(DatabaseError):
                    connection.close()  # the next beat connects again
        connection.close()

    thread = threading.Thread(target=beat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()

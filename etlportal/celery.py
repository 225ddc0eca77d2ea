"""The Celery app. Only processes that send or take a message load it."""

from typing import Any

from celery import Celery
from django.conf import settings
from kombu.transport import TRANSPORT_ALIASES

WORK_TASK = "executions.work"
QUEUE = "etlportal"

TRANSPORT_ALIASES["embedded"] = "etlportal.services.embedded_broker:Transport"

# Celery's Django fixup would put the current folder first on the import path.
app = Celery("etlportal", fixups=[])
_BROKER: dict[str, Any] = (
    {
        "broker_url": settings.REDIS_URL,
        "broker_transport_options": {"socket_timeout": 5, "socket_connect_timeout": 1, "max_retries": 0},
        # A busy worker must not keep a wake-up from an idle one.
        "worker_disable_prefetch": True,
    }
    if settings.REDIS_URL
    else {
        "broker_url": f"embedded+sqlite:///{settings.HOME / 'broker.sqlite3'}",
        "broker_transport_options": {"max_retries": 0},
    }
)
app.conf.update(
    **_BROKER,
    broker_connection_max_retries=None,
    task_default_queue=QUEUE,
    task_ignore_result=True,
    task_publish_retry=False,
    worker_enable_remote_control=False,
    worker_hijack_root_logger=False,
    worker_redirect_stdouts=False,
    # In kilobytes. Arrow keeps much of what a large load has used.
    worker_max_memory_per_child=400_000,
    beat_scheduler="executions.scheduling.beat:Scheduler",
    beat_max_loop_interval=0.5,
)


@app.task(name=WORK_TASK)
def work() -> None:
    from etlportal.services.worker import work_once

    work_once()


def wake() -> None:
    app.send_task(WORK_TASK)


def waiting_messages() -> int:
    """Raises if the broker cannot be reached."""
    with app.connection_for_write() as connection:
        channel: Any = connection.default_channel
        return int(channel.queue_declare(QUEUE).message_count)

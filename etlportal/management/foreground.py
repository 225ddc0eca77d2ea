"""Runs an execution for somebody at a terminal."""

import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, nullcontext

from django.db import connection
from django.utils import timezone

from connections.connectors.base.control import Control
from executions.models import Execution, Status, StepRun
from executions.reports import step_notes
from executions.runner import execution_advance

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def run_in_foreground(execution: Execution, show_progress: bool) -> None:
    """The work has a thread of its own, because Python handles signals only between a main thread's calls."""
    control = Control()

    def advance() -> None:
        try:
            execution_advance(execution=execution, control=control)
        finally:
            connection.close()

    progress = _progress(execution) if show_progress else nullcontext(lambda: None)
    with stop_signals() as stop_asked, progress as refresh, ThreadPoolExecutor(1) as pool:
        work = pool.submit(advance)
        while not wait([work], timeout=0.2).done:
            if stop_asked.is_set():
                control.stop()
            refresh()
        work.result()
    execution.refresh_from_db()


@contextmanager
def stop_signals() -> Iterator[threading.Event]:
    """The first signal sets the event, and a second one ends the process at once."""
    asked = threading.Event()

    def handle(number: int, _frame: object) -> None:
        asked.set()
        signal.signal(number, signal.SIG_DFL)

    # Under nohup, the hang-up must stay ignored.
    numbers = [n for n in _STOP_SIGNALS if n != signal.SIGHUP or signal.getsignal(n) != signal.SIG_IGN]
    previous = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield asked
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


@contextmanager
def _progress(execution: Execution) -> Iterator[Callable[[], None]]:
    from rich.console import Console  # slow to import, and only a terminal needs it
    from rich.text import Text

    with Console(stderr=True).status("Starting") as status:

        def refresh() -> None:
            if step := StepRun.objects.filter(execution=execution.pk, status=Status.RUNNING).first():
                seconds = max((timezone.now() - (step.started_at or timezone.now())).total_seconds(), 0.1)
                rows = f"{step.rows_read:,} rows read ({step.rows_read / seconds:,.0f} a second)"
                status.update(Text(f"{step.name}: {step.phase or 'starting'}, {rows}"))

        yield refresh


def summary(execution: Execution) -> str:
    lines = []
    steps = list(execution.steps.all())
    for step in steps:
        line = f"{step.name}: {_in_words(step.status)}"
        if step.started_at:
            loaded = "would be loaded" if execution.dry_run else "loaded"
            line += f" ({step.rows_read:,} read, {step.rows_loaded:,} {loaded}, {step.rows_rejected:,} rejected)"
        lines += [line, *(f"    {note}" for note in step_notes(step))]
    ending = " This was a dry run: nothing was written." if execution.dry_run else ""
    lines.append(f"{execution}: {_in_words(execution.status)}, in {execution.seconds or 0:.1f} s.{ending}")
    for definition in execution.frozen().connections.values():
        if (path := definition.path_in(execution.project.folder)) and path.exists():
            lines.append(f'The tables of "{definition.name}" are in {path}')
    if any(step.details_id for step in steps):
        lines.append(f"For rejects and server messages: etlportal details {execution.project.slug} {execution.pk}")
    return "\n".join(lines)


def _in_words(status: str) -> str:
    return status.replace("_", " ")

"""Caps the time and the memory of a process and its children."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

MOST_SECONDS, MOST_BYTES = 20, 2**30


@dataclass
class Usage:
    seconds: float = 0
    # Of the largest process.
    peak_bytes: int = 0
    was_killed: bool = False


def _family(pid: int) -> Iterator[int]:
    yield pid
    with suppress(OSError):
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in children.read_text().split():
                yield from _family(int(child))


def _resident_bytes(pid: int) -> int:
    with suppress(OSError, IndexError):
        return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    return 0


@contextmanager
def watched(pid: int, most_bytes: int = MOST_BYTES) -> Iterator[Usage]:
    """By resident memory, as Arrow and DuckDB reserve far more address space than they use."""
    usage, done, began = Usage(), threading.Event(), time.perf_counter()

    def watch() -> None:
        while not (done.is_set() or usage.was_killed):
            family = list(_family(pid))
            usage.peak_bytes = max(usage.peak_bytes, *map(_resident_bytes, family))
            if usage.peak_bytes > most_bytes or time.perf_counter() - began > MOST_SECONDS:
                usage.was_killed = True
                for each in family:
                    with suppress(ProcessLookupError):
                        os.kill(each, signal.SIGKILL)
            done.wait(0.02)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield usage
    finally:
        usage.seconds = time.perf_counter() - began
        done.set()
        watcher.join()

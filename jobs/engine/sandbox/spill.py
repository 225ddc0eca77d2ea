"""The private folder that a sandbox spills to. DuckDB writes there in the clear, so none may be left behind."""

import fcntl
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_PREFIX = "etlportal-spill-"


@contextmanager
def spill_folder() -> Iterator[str]:
    remove_abandoned()
    folder = tempfile.mkdtemp(prefix=_PREFIX)
    with _locked(folder):
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def remove_abandoned() -> None:
    """Those whose two processes were both killed. A new one may not have its lock yet."""
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with suppress(OSError):
            if folder.stat().st_mtime < time.time() - 10:
                with _locked(str(folder)):
                    shutil.rmtree(folder)


@contextmanager
def _locked(folder: str) -> Iterator[None]:
    handle = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(handle)

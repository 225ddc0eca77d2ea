"""Looks at what the reducer remembers from outside a run, and resets it."""

from dataclasses import dataclass
from datetime import datetime

from connections.connectors.base.target import Target
from jobs.engine.reducer.log import Log


@dataclass(frozen=True)
class Remembered:
    """With a reason `why_void`, the next run skips no row."""

    keys: int
    execution: int
    loaded_at: datetime
    why_void: str


def remembered(target: Target, project_key: bytes) -> Remembered | None:
    with target.recall() as memory:
        log = Log(memory, project_key, target.load)
        head = log.head()
        return Remembered(head.keys, head.execution, head.loaded_at, log.why_void(head)) if head else None


def forget(target: Target, project_key: bytes) -> None:
    with target.amend() as memory:
        Log(memory, project_key, target.load).erase()

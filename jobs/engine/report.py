"""What a step has done so far. The engine writes it, and other threads may read it at any time."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from connections.connectors.base.errors import StepError
from connections.connectors.base.target import Counts

MAX_KEPT_REJECTS = 10_000
MAX_KEPT_CHARACTERS = 20_000_000
MAX_VALUE_CHARACTERS = 2000


class Reason(NamedTuple):
    """Holds no value, so it may be shown to anybody who sees reports."""

    column: str | None
    cause: str

    def __str__(self) -> str:
        return f'"{self.column}" {self.cause}' if self.column else f"the row {self.cause}"


@dataclass(frozen=True)
class Reject:
    """`row` counts from 1 in the order of reading. `detail` is the database's own text."""

    row: int
    record: str | None
    reasons: list[Reason]
    values: dict[str, str | None]
    detail: str = ""


@dataclass
class Report:
    phase: str = "starting"
    error_limit: int | None = 0
    rows_read: int = 0
    rows_loaded: int = 0
    rows_rejected: int = 0
    rows_unchanged: int = 0
    rows_replaced: int = 0
    causes: Counter[Reason] = field(default_factory=Counter)
    rejects: list[Reject] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    # The parts overlap, so together they can take longer than the step.
    _seconds: dict[str, float] = field(default_factory=lambda: {"source": 0.0, "transform": 0.0, "load": 0.0})
    _working_since: dict[str, float] = field(default_factory=dict)
    failed_part: str = ""
    # What the source is to do once the load is committed.
    follow_up: Any = None
    on_rejects: Callable[[Sequence[int | None]], None] = lambda _: None
    _kept_characters: int = 0

    @contextmanager
    def working_on(self, part: str) -> Iterator[None]:
        self._working_since[part] = time.monotonic()
        try:
            yield
        except StepError:
            self.failed_part = self.failed_part or part
            raise
        finally:
            self._seconds[part] += time.monotonic() - self._working_since.pop(part)

    @property
    def seconds(self) -> dict[str, float]:
        """With what is under way, such as a request that hangs."""
        now = time.monotonic()
        return {part: spent + max(now - self._working_since.get(part, now), 0) for part, spent in self._seconds.items()}

    @property
    def counts(self) -> Counts:
        names = ("rows_read", "rows_loaded", "rows_rejected", "rows_unchanged", "rows_replaced")
        return {name: getattr(self, name) for name in names}

    @property
    def rejects_left(self) -> int | None:
        return None if self.error_limit is None else self.error_limit - self.rows_rejected

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)

    def reject(self, reasons: Sequence[list[Reason]], spell_out: Callable[[int], list[Reject]]) -> None:
        """Counts every row, and asks `spell_out` for as many of the first ones as there is room for.

        Raises once there are more than the error limit allows.
        """
        self.rows_rejected += len(reasons)
        for of_row in reasons:
            self.causes.update(of_row)
        if reasons and self._kept_characters < MAX_KEPT_CHARACTERS and len(self.rejects) < MAX_KEPT_REJECTS:
            for reject in spell_out(MAX_KEPT_REJECTS - len(self.rejects)):
                self._kept_characters += sum(len(value or "") for value in reject.values.values())
                if self._kept_characters < MAX_KEPT_CHARACTERS:
                    self.rejects.append(reject)
        if self.error_limit is not None and self.rows_rejected > self.error_limit:
            rows = "A row was" if self.rows_rejected == 1 else f"{self.rows_rejected:,} rows were"
            causes = "; ".join(str(reason) for reason, _ in self.causes.most_common(3))
            self.failed_part = "rejects"
            raise StepError(f"{rows} rejected, and error_limit allows {self.error_limit or 'none'}: {causes}.")

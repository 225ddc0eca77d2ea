"""Where a run starts from: what the target remembers, and whether that still holds."""

from dataclasses import dataclass, field
from typing import Self

import pyarrow as pa

from connections.connectors.base.errors import TransientError
from connections.connectors.base.memory import Memory
from jobs.engine.fingerprints import first_difference
from jobs.engine.incremental.claims import claimed_in
from jobs.engine.incremental.state import OPEN, TAIL, Head, State
from jobs.engine.key_texts import NO_KEYS
from jobs.engine.notes import Damaged
from jobs.engine.step import Step


@dataclass(frozen=True)
class Start:
    """With a reason `why_full`, the run is a full reload. For `claimed` and `handed`, see `Sharing`."""

    origin: str
    why_full: str
    head: Head | None = None
    is_damaged: bool = False
    tail: pa.Table = field(default_factory=TAIL.empty_table)
    open_rejects: pa.Table = field(default_factory=OPEN.empty_table)
    claimed: pa.Array = field(default_factory=lambda: NO_KEYS)
    handed: pa.Array = field(default_factory=lambda: NO_KEYS)

    @classmethod
    def recalled(cls, memory: Memory, step: Step, definition: dict[str, str]) -> Self:
        origin = step.destination.load.origin
        state = State(memory, step.key, origin)
        try:
            if (head := state.head()) is None:
                return cls(origin, "There is no cursor yet.")
            why_full = head.why_void(memory, origin) or _why_reload(head, step, definition)
            return cls(
                origin,
                why_full,
                head,
                tail=TAIL.empty_table() if why_full else state.tail(),
                open_rejects=state.open_rejects() if head.open_count else OPEN.empty_table(),
                claimed=claimed_in(state.records("claims")),
                handed=state.records("handed"),
            )
        except Damaged as damage:
            return cls(origin, str(damage), is_damaged=True)

    def is_of(self, definition: dict[str, str], memory: Memory) -> bool:
        """Whether the table's rows were loaded with this cursor and this definition."""
        return bool(self.head and self.head.definition == definition and self.head.describes(memory, self.origin))

    def check_cursor(self, state: State) -> None:
        """Under the table's lock."""
        if not self.is_damaged and state.head() != self.head:
            raise TransientError("The cursor was changed while the source was read, by another run or by hand.")

    def check_table(self, memory: Memory) -> None:
        if self.head and not self.why_full and not self.head.describes(memory, self.origin):
            raise TransientError("The table was emptied while the source was read. The next run reloads it.")


def _why_reload(head: Head, step: Step, definition: dict[str, str]) -> str:
    if changed := first_difference(head.definition, definition):
        return f"Since the last load, {changed} has changed."
    return "This run asks for it." if step.catch_up.full_reload else ""

"""A key that several parameter sets select. Its rows are of the set that loaded it last, and go if that drops it."""

from contextlib import suppress

import pyarrow as pa

from connections.connectors.base.memory import Memory
from connections.connectors.base.target import Load
from jobs.engine.incremental.records import only_in
from jobs.engine.incremental.state import State
from jobs.engine.key_texts import NO_KEYS, union
from jobs.engine.notes import Damaged


class Sharing:
    """Hands the records that a load removes over to the other sets, whose next runs read them again.

    Sets with the same `naming` name their records alike. It is empty for a load that takes no rows over by key.
    """

    def __init__(self, load: Load, key: bytes, naming: str) -> None:
        self._load, self._key, self.naming = load, key, naming
        self._others: list[State] = []
        self._leaving = NO_KEYS

    def begin(self, memory: Memory, leaving: pa.Array | None) -> None:
        """Before any row is removed. In a full reload, any record may be `leaving`."""
        load, self._others = self._load, []
        for origin in (memory.last_loads.keys() & load.known_origins) - {load.origin} if self.naming else ():
            state = State(memory, self._key, origin)
            with suppress(Damaged):  # that set will reload
                if (head := state.head()) and head.naming == self.naming:
                    self._others.append(state)
        if self._others:
            self._leaving = union(memory.records()) if leaving is None else leaving
        self._is_certain = leaving is not None

    def complete(self, memory: Memory) -> None:
        if not (self._others and len(self._leaving)):
            return
        gone = self._leaving if self._is_certain else only_in([self._leaving], memory.records())
        for state in self._others if len(gone) else ():
            with suppress(Damaged):
                state.save_handed_over(union([state.handed_over(), gone]))

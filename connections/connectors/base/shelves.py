"""Memories for the targets that cannot simply write a note in the transaction of their rows."""

import hashlib
import json
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property

from connections.connectors.base.memory import Memory, Shelf, with_load
from connections.connectors.base.spool import Spool
from connections.connectors.base.target import Target

_LAST_LOADS = "last loads"


class Deferred(Shelf):
    """Holds changes back until it is told to `apply` them."""

    def __init__(self, shelf: Shelf) -> None:
        self._shelf, self._spool = shelf, Spool(in_memory=2**20)
        self._written: dict[str, int] = {}
        self._erased: list[str] = []

    def read(self, name: str) -> bytes | None:
        if name in self._written:
            return self._spool.read(self._written[name])
        return None if name.startswith(tuple(self._erased)) else self._shelf.read(name)

    def write(self, name: str, note: bytes) -> None:
        self._written.pop(name, None)
        self._written[name] = self._spool.append(note)

    def erase(self, prefix: str) -> None:
        self._written = {name: chunk for name, chunk in self._written.items() if not name.startswith(prefix)}
        self._erased.append(prefix)

    def apply(self, shelf: Shelf | None = None) -> None:
        """`shelf` is another way to the same notes, such as through a transaction."""
        shelf = shelf or self._shelf
        for prefix in self._erased:
            shelf.erase(prefix)
        for name, chunk in self._written.items():
            shelf.write(name, self._spool.read(chunk))

    def close(self) -> None:
        self._spool.close()


class _Announcing(Shelf):
    """Calls `announce` before its first change."""

    def __init__(self, shelf: Shelf, announce: Callable[[], None]) -> None:
        self._shelf, self._announce = shelf, [announce]

    def read(self, name: str) -> bytes | None:
        return self._shelf.read(name)

    def write(self, name: str, note: bytes) -> None:
        self._changed().write(name, note)

    def erase(self, prefix: str) -> None:
        self._changed().erase(prefix)

    def _changed(self) -> Shelf:
        if self._announce:
            self._announce.pop()()
        return self._shelf


class KeptInPortal(Target):
    """A target with no place for notes. Until a load is on record, the notes that it has written do not hold."""

    @cached_property
    def _shelf(self) -> Shelf:
        assert self.surroundings.shelves
        place = json.dumps([self.connection.whereabouts, str(self.load.table)])
        return self.surroundings.shelves(hashlib.sha256(place.encode()).hexdigest())

    def recall(self) -> AbstractContextManager[Memory]:
        return nullcontext(self._memory(self._shelf))

    def amend(self) -> AbstractContextManager[Memory]:
        return self.recall()

    def _memory(self, shelf: Shelf) -> Memory:
        return Memory(shelf, self._last_loads())

    def _written_through(self) -> Memory:
        """For a load each of whose writes lasts. It is on record from its first note."""
        return self._memory(_Announcing(self._shelf, self._record_load))

    def _record_load(self) -> None:
        """One that remembers nothing makes void what earlier ones did."""
        load, before = self.load, self._last_loads() if self.surroundings.shelves else {}
        if load.remembers or load.origin in before:
            self._shelf.write(_LAST_LOADS, json.dumps(with_load(before, load.origin, load.id)).encode())

    def _last_loads(self) -> dict[str, str]:
        return dict(json.loads(self._shelf.read(_LAST_LOADS) or "{}"))

"""What the target remembers of one job and parameter set."""

import secrets
from collections.abc import Callable
from datetime import datetime
from typing import Literal

import msgspec
import pyarrow as pa

from connections.connectors.base.batch import pack, unpack
from connections.connectors.base.memory import Memory
from connections.connectors.base.types import Kind
from jobs.engine.key_texts import NO_KEYS
from jobs.engine.notes import Notes, prefix_for

# What the look-back would read again: it is loaded only if it differs.
TAIL = pa.schema({"record": pa.string(), "at": pa.int64(), "digest": pa.uint64()})
OPEN = pa.schema(
    {"record": pa.string(), "reasons": pa.string(), "execution": pa.int64(), "since": pa.timestamp("us", "UTC")}
)
# See `Sharing`.
RecordList = Literal["claims", "handed"]


class Marks(msgspec.Struct, frozen=True, omit_defaults=True):
    """How far the source has been read. The first two are on the cursor's `Scale`."""

    cursor: int | None = None
    deletions: int | None = None
    reconciled_at: datetime | None = None


class Head(msgspec.Struct, frozen=True):
    """`revision` is new with every change. For `naming`, see `Sharing`.

    It `hides_rows` once a MERGE may have put one record's row in the place of another's.
    """

    load: str
    execution: int
    loaded_at: datetime
    job: str
    definition: dict[str, str]
    kind: Kind
    marks: Marks = Marks()
    has_records: bool = False
    open_count: int = 0
    is_reset: bool = False
    revision: str = ""
    naming: str = ""
    hides_rows: bool = False

    def describes(self, memory: Memory, origin: str) -> bool:
        """False once the table has been emptied, or this set has loaded it with no cursor."""
        return memory.last_loads.get(origin) == self.load and not (self.has_records and memory.has_records() is False)

    def why_void(self, memory: Memory, origin: str) -> str:
        if not self.describes(memory, origin):
            return "The table was emptied, or loaded without the cursor."
        return "The cursor was reset." if self.is_reset else ""


class State:
    def __init__(self, memory: Memory, key: bytes, origin: str) -> None:
        self._notes = Notes(memory, key, prefix_for("cursor", origin))

    def head(self) -> Head | None:
        stored = self._notes.read("head")
        return msgspec.json.decode(stored, type=Head) if stored else None

    def tail(self) -> pa.Table:
        return self._table("tail", TAIL)

    def open_rejects(self) -> pa.Table:
        return self._table("open", OPEN)

    def records(self, name: RecordList) -> pa.Array:
        stored = self._notes.read(name)
        return next(unpack(stored))["record"].combine_chunks() if stored else NO_KEYS

    def change_records(self, name: RecordList, change: Callable[[pa.Array], pa.Array]) -> None:
        """Under the table's lock, as other sets add to them."""
        if (records := change(earlier := self.records(name))).equals(earlier):
            return
        if len(records):
            self._notes.write(name, pack(pa.table({"record": records})))
        else:
            self._notes.erase(f"{name}#")

    def save(self, head: Head, tail: pa.Table | None = None, open_rejects: pa.Table | None = None) -> None:
        for name, table in (("tail", tail), ("open", open_rejects)):
            if table is not None:
                self._notes.write(name, pack(table))
        self._notes.write("head", msgspec.json.encode(msgspec.structs.replace(head, revision=secrets.token_hex(8))))

    def erase(self) -> None:
        self._notes.erase()

    def _table(self, name: str, schema: pa.Schema) -> pa.Table:
        stored = self._notes.read(name)
        return next(unpack(stored)) if stored else schema.empty_table()

"""Keeps a key in the table for as long as any parameter set selects it."""

from contextlib import suppress
from dataclasses import dataclass

import pyarrow as pa

from connections.connectors.base.errors import Safeguard
from connections.connectors.base.target import Publication
from jobs.engine.incremental.claims import claimed_from, claims_on
from jobs.engine.incremental.manner import Manner
from jobs.engine.incremental.records import among
from jobs.engine.incremental.state import Head, RecordList, State
from jobs.engine.key_texts import NO_KEYS, union, without
from jobs.engine.notes import Damaged
from jobs.engine.step import Step


@dataclass
class _OtherSet:
    """It `awaits` the records that it claims from this set."""

    origin: str
    state: State
    head: Head
    claims: pa.Array
    awaits: pa.Array


class Sharing:
    """For one try at a load, under the table's lock. Records are spelt as rows have them.

    A key's rows are of the set that loaded it last, and the set that had them before `claims` their record. Where the
    rows would be removed, they go back to that set. The record is `handed` to it, and its next run reads it again.
    Sets with the same `naming` name their records alike.
    """

    def __init__(self, publication: Publication, step: Step, manner: Manner) -> None:
        self._publication, self._step, self._manner = publication, step, manner
        load, memory = step.destination.load, publication.memory
        self._origin = load.origin
        self._others: list[_OtherSet] = []
        for origin in sorted((memory.last_loads.keys() & load.known_origins) - {load.origin}):
            state = State(memory, step.key, origin)
            with suppress(Damaged):  # that set will reload
                if (head := state.head()) and head.load == memory.last_loads[origin]:
                    claims = state.records("claims")
                    self._others.append(_OtherSet(origin, state, head, claims, claimed_from(claims, load.origin)))

    @property
    def origins(self) -> list[str]:
        return [each.origin for each in self._others]

    @property
    def claimed(self) -> pa.Array:
        return union(each.awaits for each in self._others)

    def heirs_of(self, records: pa.Array) -> list[str]:
        return [each.origin for each in self._others if len(among(records, each.awaits))]

    def hand_over(self, records: pa.Array) -> pa.Array:
        """Those of these that have rows of this set and are claimed, which it also gives."""
        claimed = among(self.claimed, records)
        held = union(self._publication.memory.records(claimed)) if len(claimed) else NO_KEYS
        for other in self._others:
            self._add(other, "handed", among(other.awaits, held))
        return held

    def give_back(self, records: pa.Array) -> pa.Array:
        """The same, with their rows."""
        left = held = self.hand_over(records)
        for other in self._others:
            self._give(among(left, other.awaits), other)
            left = without(left, other.awaits)
        return held

    def pass_on(self, records: pa.Array) -> None:
        """For those that were handed to this set. Their rows may have keys of another that has yet to read them."""
        for other in self._others if len(records) else ():
            with suppress(Damaged):
                self._give(among(records, other.state.records("handed")), other)

    def _give(self, records: pa.Array, heir: _OtherSet) -> None:
        self._publication.give_records(records, heir.origin)
        self._carry_claims(records, self._origin, heir.origin)

    def _carry_claims(self, records: pa.Array, earlier_holder: str, holder: str) -> None:
        for other in self._others if len(records) else ():
            if other.origin != holder:
                self._add(
                    other, "claims", claims_on(among(claimed_from(other.claims, earlier_holder), records), holder)
                )

    def settle_claims(self, written: pa.Array) -> pa.Array:
        """Once the rows of these records are `written`. Gives the claims that this set has if its rows have lost."""
        met = []
        for other in self._others:
            records = pa.array(self._publication.holders[other.origin], pa.string())
            if not (why := self._why_not_shared(other.head, records, written)):
                self._add(other, "claims", claims_on(records, self._origin))
                self._carry_claims(records, other.origin, self._origin)
                met.append(claims_on(records, other.origin))
            elif len(records) and not self._will_reload(other.head):
                raise Safeguard(
                    f'"{other.origin}" has loaded some of these keys, and {why}. Its rows could not be brought back if '
                    "this parameter set dropped those keys. Choose a key that tells the rows apart, or another table. "
                    "If the keys have moved here, reset that set's cursor."
                )
        return union(met)

    def _why_not_shared(self, head: Head, records: pa.Array, written: pa.Array) -> str:
        if head.naming != self._manner.naming or len(without(records, written)):
            return "has them from other records"
        if self._manner.keeps_latest and not self._manner.updates_in_place:
            return "this job has keep_latest_by and records that can give several keys"
        return ""

    def _will_reload(self, head: Head) -> bool:
        return head.is_reset or (head.job == self._step.job.name and head.naming != self._manner.naming)

    def _add(self, other: _OtherSet, note: RecordList, records: pa.Array) -> None:
        if len(records) and not self._step.dry_run:
            with suppress(Damaged):
                other.state.change_records(note, lambda earlier: union([earlier, records]))
            if note == "claims":
                other.claims = union([other.claims, records])

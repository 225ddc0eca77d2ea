"""Decides which of a parameter set's rows give way to those that were read."""

from itertools import chain

import pyarrow as pa

from connections.connectors.base.target import Publication
from jobs.engine.incremental.manner import Manner
from jobs.engine.incremental.records import among, only_in
from jobs.engine.incremental.sharing import Sharing
from jobs.engine.key_texts import NO_KEYS, union, without


class Room:
    """Before any row is written. Records are spelt as rows have them, and those `coming` have new rows.

    With keep_latest_by, no old row of a coming record is given back, as it could keep the new one out.
    """

    def __init__(self, publication: Publication, sharing: Sharing, manner: Manner) -> None:
        self._publication, self._sharing = publication, sharing
        self._updates_in_place, self._keeps_latest = manner.updates_in_place, manner.keeps_latest
        self.rows_deleted = 0
        self.deleted = self.given_back = NO_KEYS

    def make_for_changes(self, emptied: pa.Array, coming: pa.Array, handed: pa.Array) -> None:
        publication = self._publication
        self.given_back = self._sharing.give_back(emptied)
        self.deleted = without(emptied, self.given_back)
        self.rows_deleted = publication.remove_records(self.deleted)
        if self._updates_in_place:  # a row that was given back has another set's values
            coming = among(handed, coming) if self._keeps_latest else NO_KEYS
        if self._keeps_latest:
            self._sharing.hand_over(coming)
        else:  # a record that was handed over anew each time could go round three sets for ever
            self._sharing.give_back(without(coming, handed))
            self._sharing.pass_on(among(handed, coming))
        publication.rows_replaced += publication.remove_records(coming)

    def make_for_all(self, kept: pa.Array, coming: pa.Array) -> None:
        """`coming` is needed only to update in place or keep the latest."""
        publication = self._publication
        publication.reloads_own = True
        if self._keeps_latest:
            self._sharing.hand_over(coming)
        self.given_back = self._sharing.give_back(without(self._sharing.claimed, union([kept, coming])))
        if not (self._updates_in_place or len(kept)):
            publication.rows_replaced += publication.remove_own()
            return
        staying = chain([kept, self.given_back], [coming] if self._updates_in_place else [])
        removed = publication.remove_records(only_in(publication.memory.records(), staying))
        if self._updates_in_place and len(coming):
            self.rows_deleted = removed
        else:  # so that the guard against emptying sees them
            publication.rows_replaced += removed

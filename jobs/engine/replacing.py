"""A key's rows are replaced all together or not at all."""

from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from connections.connectors.base.batch import Batch
from connections.connectors.base.target import Publication
from jobs.engine.companions import Companion, Held
from jobs.engine.flow.tally import SetAside, Tally
from jobs.engine.key_texts import union
from jobs.engine.report import Reason


class KeyRemoval(Companion):
    holds_back = True

    def __init__(self, key: Sequence[str]) -> None:
        self._key = key

    def begin(self, publication: Publication, held: Held) -> None:
        for batch in held:
            publication.remove(batch.data.select(self._key))


class Wholeness(Companion):
    """Rejects the rows that have the same `field` in their identity as a rejected one. Their old rows then stay."""

    holds_back = True

    def __init__(self, field: str, noun: str) -> None:
        self._field, self._reason = field, Reason(None, f"is held back, as another row of its {noun} was rejected")
        self._rejected: list[pa.Array] = []

    def take(self, tally: Tally) -> None:
        if tally.rejected and self._field in (identity := tally.rejected.rows.identity).column_names:
            self._rejected.append(identity[self._field])

    def sift(self, held: Held) -> Iterator[Batch | Tally] | None:
        rejected = union(self._rejected)
        return self._without(held, rejected) if len(rejected) else None

    def _without(self, held: Held, rejected: pa.Array) -> Iterator[Batch | Tally]:
        for batch in held:
            is_spoilt = pc.is_in(batch.identity[self._field], rejected)
            if spoilt := batch.filter(is_spoilt):
                yield Tally(rejected=SetAside([[self._reason]] * len(spoilt), spoilt, spoilt.data, is_excused=True))
            yield batch.filter(pc.invert(is_spoilt))

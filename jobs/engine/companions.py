"""What goes along with a load and has a say in it, such as its cursor, its reducer or its table of rejects."""

from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa

from connections.connectors.base.batch import Batch
from connections.connectors.base.spool import Spool
from connections.connectors.base.target import Publication, Refusal
from jobs.engine.flow.tally import Tally


class Held:
    """Batches on disk. Once all are there, they can be gone through again and again."""

    def __init__(self) -> None:
        self._spool = Spool()
        self.rows = self.byte_count = 0

    def append(self, batch: Batch) -> None:
        if len(batch):
            self._spool.append(batch.to_bytes())
            self.rows += len(batch)
            self.byte_count += batch.data.nbytes

    def __iter__(self) -> Iterator[Batch]:
        return map(Batch.from_bytes, self._spool)

    def close(self) -> None:
        self._spool.close()


class Companion:
    """Its methods are called in this order. Where the table's refusals undo a try, another comes, from `begin` on."""

    # Whether all rows must be held before any is written. If none says so, `held` has only the first.
    holds_back = False

    def take(self, tally: Tally) -> None:
        """Each tally, whenever it comes."""

    def sift(self, held: Held) -> Iterable[Batch | Tally] | None:
        """What is to be held instead, with a tally for the rows that it takes out. None if it takes none."""
        return None

    def why_idle(self, held: Held) -> str:
        """A sentence, if there is nothing to do. The step is then skipped."""
        return ""

    def begin(self, publication: Publication, held: Held) -> None:
        """Before the first write."""

    def extend(self, data: pa.Table, batch: Batch) -> pa.Table:
        """With its own columns. Another thread asks, ahead of the write."""
        return data

    def tried(self, batch: Batch) -> None:
        """After each write, even one that has raised."""

    def wrote(self, batch: Batch, refusals: Sequence[Refusal]) -> None:
        pass

    def complete(self, publication: Publication) -> None:
        """Just before the commit."""

    def close(self) -> None:
        """However the step has ended."""

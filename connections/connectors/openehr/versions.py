"""Notices a composition that came in two versions because it was updated between two runs of a query."""

import pyarrow as pa
import pyarrow.compute as pc

from connections.connectors.base.errors import TransientError
from connections.connectors.base.spool import Spool

_UIDS_AT_ONCE = 500_000


class VersionWatch:
    def __init__(self) -> None:
        self._spool = Spool()
        self._count = 0

    def add(self, uids: pa.Array) -> None:
        distinct = pc.unique(uids)
        self._count += len(distinct)
        self._spool.append(memoryview(pa.record_batch([distinct], ["uid"]).serialize()).cast("B"))

    def check(self) -> None:
        schema = pa.schema({"uid": pa.string()})
        # Many uids are looked at in parts, by the end of their UUID, which is random in every version of UUID.
        endings = [f"{number:02x}" for number in range(256)]
        parts = min(self._count // _UIDS_AT_ONCE + 1, len(endings))
        for part in range(parts):
            wanted, chunks = pa.array(endings[part::parts]), []
            for stored in self._spool:
                uids = pa.ipc.read_record_batch(stored, schema)["uid"]
                chunks.append(uids.filter(pc.is_in(pc.utf8_slice_codeunits(uids, 34, 36), wanted)))
            versions = pc.unique(pa.chunked_array(chunks, pa.string()))
            if len(pc.unique(pc.utf8_slice_codeunits(versions, 0, 36))) < len(versions):
                raise TransientError(
                    "A composition was updated between the reads for two of the parameter set's values, "
                    "and would have been loaded in both versions. Run the step again."
                )

    def close(self) -> None:
        self._spool.close()

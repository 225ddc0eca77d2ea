"""The peer's incremental load: one query for the rows committed since its cursor, merged by composition.

It has no look-back, and does not see a composition that no longer gives rows.
"""

import gc
import sys
from collections.abc import Iterator

import dlt
import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import urllib3
from load_with_dlt import PAGE_ROWS, SETTINGS, Row, columns_of, to_arrow

COMMITTED = "v/commit_audit/time_committed"


class CommittedRow(Row):
    committed: str


class Page(msgspec.Struct):
    rows: list[CommittedRow]


def main(source_url: str, query: str, database_url: str, table: str) -> None:
    gc.set_threshold(1_000_000)
    for name, value in SETTINGS.items():
        dlt.config[name] = value
    http, decoder = urllib3.PoolManager(), msgspec.json.Decoder(Page)
    query = query.replace(" FROM EHR e", f", {COMMITTED}/value FROM EHR e CONTAINS VERSION v[LATEST_VERSION]")
    cursor = dlt.sources.incremental("committed", initial_value="2000-01-01T00:00:00+00:00", range_start="open")

    @dlt.resource(name=table, write_disposition="merge", merge_key="composition")
    def changes(since: dlt.sources.incremental = cursor) -> Iterator[pa.Table]:
        request = {"q": f"{query} WHERE {COMMITTED} >= '{since.start_value}' ORDER BY c/uid/value", "offset": 0}
        while rows := decoder.decode(
            http.request("POST", f"{source_url}/query/aql", json=request | {"fetch": PAGE_ROWS}).data
        ).rows:
            request["offset"] += len(rows)
            page = to_arrow(columns_of(rows)).append_column("committed", pa.array([row.committed for row in rows]))
            yield page.append_column("composition", pc.utf8_slice_codeunits(page["composition_id"], 0, 36))

    pipeline = dlt.pipeline("benchmark", destination=dlt.destinations.postgres(database_url), dataset_name="public")
    pipeline.run(changes, loader_file_format="parquet")


if __name__ == "__main__":
    main(*sys.argv[1:])

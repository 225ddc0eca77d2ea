"""The peer: dlt, as fast as we could make it. It runs in the peers' environment.

dlt has no UUID type, so `ehr_id` lands as text.
"""

import gc
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import dlt
import msgspec
import pyarrow as pa
import urllib3

PAGE_ROWS = 10_000
SETTINGS = {
    "data_writer.compression": "none",
    "data_writer.buffer_max_items": PAGE_ROWS,
    # Several files, which dlt loads over several connections at once.
    "data_writer.file_max_items": 250_000,
}


# Typed decoding with msgspec is faster than orjson here.
class Quantity(msgspec.Struct, gc=False):
    magnitude: float


class CodedText(msgspec.Struct, gc=False):
    value: str


class Row(msgspec.Struct, array_like=True, gc=False):
    ehr_id: str
    composition_id: str
    start_time: str
    composer_role: str
    systolic: Quantity | None
    body_position: CodedText | None
    saturation: float | None
    pain_score: int
    irregular: bool
    comment: str | None


class Page(msgspec.Struct):
    rows: list[Row]


def to_arrow(rows: list[Row]) -> pa.Table:
    text, double = pa.string(), pa.float64()
    return pa.table(
        {
            "ehr_id": pa.array([row.ehr_id for row in rows], text),
            "composition_id": pa.array([row.composition_id for row in rows], text),
            "start_time": pa.array([row.start_time for row in rows], text).cast(pa.timestamp("us", "UTC")),
            "composer_role": pa.array([row.composer_role for row in rows], text),
            "systolic": pa.array([row.systolic and row.systolic.magnitude for row in rows], double),
            "body_position": pa.array([row.body_position and row.body_position.value for row in rows], text),
            "saturation": pa.array([row.saturation for row in rows], double),
            "pain_score": pa.array([row.pain_score for row in rows], pa.int64()),
            "irregular": pa.array([row.irregular for row in rows], pa.bool_()),
            "comment": pa.array([row.comment for row in rows], text),
        }
    )


def pages(source_url: str, query: str) -> Iterator[pa.Table]:
    http = urllib3.PoolManager()
    decoder = msgspec.json.Decoder(Page)

    def read(offset: int) -> pa.Table:
        request = {"q": query, "offset": offset, "fetch": PAGE_ROWS}
        data = http.request("POST", f"{source_url}/query/aql", json=request).data
        return to_arrow(decoder.decode(data).rows)

    # The next page is read while dlt writes this one.
    with ThreadPoolExecutor(1) as pool:
        offset = 0
        ahead = pool.submit(read, offset)
        while page := ahead.result():
            offset += len(page)
            ahead = pool.submit(read, offset)
            yield page


def main(source_url: str, query: str, database_url: str, table: str) -> None:
    gc.set_threshold(1_000_000)
    for name, value in SETTINGS.items():
        dlt.config[name] = value
    pipeline = dlt.pipeline("benchmark", destination=dlt.destinations.postgres(database_url), dataset_name="public")
    resource = dlt.resource(pages(source_url, query), name=table, write_disposition="replace")
    pipeline.run(resource, loader_file_format="parquet")


if __name__ == "__main__":
    main(*sys.argv[1:])

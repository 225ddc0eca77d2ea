"""The peer: dlt, as fast as we could make it. It runs in the peers' environment.

dlt has no UUID type, so `ehr_id` lands as text.
"""

import gc
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import dlt
import msgspec
import orjson
import pyarrow as pa
import urllib3

PAGE_ROWS = 10_000
SQL_ROWS = 50_000
SETTINGS = {
    "data_writer.compression": "none",
    "data_writer.buffer_max_items": PAGE_ROWS,
    # Several files, which dlt loads over several connections at once.
    "data_writer.file_max_items": 250_000,
}
SCHEMA = pa.schema(
    {
        "ehr_id": pa.string(),
        "composition_id": pa.string(),
        "start_time": pa.string(),
        "composer_role": pa.string(),
        "systolic": pa.float64(),
        "body_position": pa.string(),
        "saturation": pa.float64(),
        "pain_score": pa.int64(),
        "irregular": pa.bool_(),
        "comment": pa.string(),
    }
)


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


DECODER = msgspec.json.Decoder(Page)


def with_msgspec(body: bytes) -> list[Sequence]:
    """Types written by hand for this one query: the fastest way that we found."""
    return columns_of(DECODER.decode(body).rows)


def columns_of(rows: Sequence[Row]) -> list[Sequence]:
    return [
        [row.ehr_id for row in rows],
        [row.composition_id for row in rows],
        [row.start_time for row in rows],
        [row.composer_role for row in rows],
        [row.systolic and row.systolic.magnitude for row in rows],
        [row.body_position and row.body_position.value for row in rows],
        [row.saturation for row in rows],
        [row.pain_score for row in rows],
        [row.irregular for row in rows],
        [row.comment for row in rows],
    ]


def with_orjson(body: bytes) -> list[Sequence]:
    """The JSON library that dlt itself uses."""
    rows = orjson.loads(body)["rows"]
    columns = [[row[position] for row in rows] for position in range(len(SCHEMA))]
    columns[4] = [cell and cell["magnitude"] for cell in columns[4]]
    columns[5] = [cell and cell["value"] for cell in columns[5]]
    return list(columns)


def to_arrow(columns: list[Sequence]) -> pa.Table:
    table = pa.Table.from_arrays([pa.array(c, f.type) for c, f in zip(columns, SCHEMA, strict=True)], schema=SCHEMA)
    return table.set_column(2, "start_time", table["start_time"].cast(pa.timestamp("us", "UTC")))


def pages(source_url: str, query: str, decoder: str) -> Iterator[pa.Table]:
    http = urllib3.PoolManager()
    decode = {"msgspec": with_msgspec, "orjson": with_orjson}[decoder]

    def read(offset: int) -> pa.Table:
        request = {"q": query, "offset": offset, "fetch": PAGE_ROWS}
        return to_arrow(decode(http.request("POST", f"{source_url}/query/aql", json=request).data))

    # The next page is read while dlt writes this one.
    with ThreadPoolExecutor(1) as pool:
        offset = 0
        ahead = pool.submit(read, offset)
        while page := ahead.result():
            offset += len(page)
            ahead = pool.submit(read, offset)
            yield page


def with_hfql(source_url: str, query: str) -> Iterator[pa.Table]:
    """Arrow parses the CSV into its final types. Like HAPI's own client, it takes a short page for the last."""
    from pyarrow import csv

    http = urllib3.PoolManager()
    schema = SCHEMA.set(2, pa.field("start_time", pa.timestamp("us", "UTC")))
    options = (
        csv.ReadOptions(column_names=["offset", *schema.names], skip_rows=2),
        csv.ParseOptions(newlines_in_values=True),
        csv.ConvertOptions(column_types=schema, null_values=[""], strings_can_be_null=True),
    )

    def ask(**given: str | int) -> bytes:
        fields = {"action": "valueCode", "offset": "valueInteger", "fetchSize": "valueInteger"}
        named = (given | {"fetchSize": PAGE_ROWS}).items()
        parameters = [{"name": name, fields.get(name, "valueString"): value} for name, value in named]
        request = {"resourceType": "Parameters", "parameter": parameters}
        return http.request("POST", f"{source_url}/$hfql-execute", json=request).data

    def read(offset: int) -> pa.Table | None:
        body = ask(action="searchContinuation", continuation=search, statement=statement, offset=offset)
        return None if body.endswith(b",-1,\n") else csv.read_csv(pa.py_buffer(body), *options)

    first = ask(action="search", query=query)
    search, _, statement = first.split(b"\n", 2)[1].decode().split(",", 2)
    statement, page = statement[1:-1].replace('""', '"'), csv.read_csv(pa.py_buffer(first), *options)
    # The next page is read while dlt writes this one.
    with ThreadPoolExecutor(1) as pool:
        while page:
            ahead = pool.submit(read, page["offset"][-1].as_py() + 1) if len(page) == PAGE_ROWS else None
            yield page.drop_columns("offset")
            page = ahead and ahead.result()


def with_csv(path: str, _: str) -> Iterator[pa.RecordBatch]:
    """Arrow parses the file into its final types, a block ahead."""
    from pyarrow import csv

    schema = SCHEMA.set(2, pa.field("start_time", pa.timestamp("us", "UTC")))
    yield from csv.open_csv(
        path,
        csv.ReadOptions(block_size=8 * 2**20),
        csv.ParseOptions(newlines_in_values=True),
        csv.ConvertOptions(column_types=schema, null_values=[""], strings_can_be_null=True),
    )


def with_connectorx(source_url: str, query: str) -> Iterator[pa.RecordBatch]:
    """The fastest of the ways that dlt's own SQL source offers, without its reflection of the table."""
    import connectorx

    # dlt fails on a file that holds only the empty batch at the end.
    for batch in filter(len, connectorx.read_sql(source_url, query, return_type="arrow_stream", batch_size=SQL_ROWS)):
        # From MySQL it gives a small number for a boolean.
        yield batch.set_column(8, "irregular", batch["irregular"].cast(pa.bool_()))


def with_adbc(source_url: str, query: str) -> Iterator[pa.RecordBatch]:
    from adbc_driver_postgresql import dbapi

    with dbapi.connect(source_url) as connection, connection.cursor() as cursor:
        cursor.execute(query)
        yield from cursor.fetch_record_batch()


def main(source_url: str, query: str, database_url: str, table: str, reader: str) -> None:
    gc.set_threshold(1_000_000)
    for name, value in SETTINGS.items():
        dlt.config[name] = value
    if database_url.startswith("mysql:"):
        destination = dlt.destinations.sqlalchemy(database_url.replace("mysql:", "mysql+mysqldb:") + "?charset=utf8mb4")
        dataset = database_url.rpartition("/")[2]
    else:
        destination, dataset = dlt.destinations.postgres(database_url), "public"
    pipeline = dlt.pipeline("benchmark", destination=destination, dataset_name=dataset)
    readers = {"connectorx": with_connectorx, "adbc": with_adbc, "hfql": with_hfql, "csv": with_csv}
    read = readers.get(reader) or partial(pages, decoder=reader)
    resource = dlt.resource(read(source_url, query), name=table, write_disposition="replace")
    pipeline.run(resource, loader_file_format="parquet")


if __name__ == "__main__":
    main(*sys.argv[1:])

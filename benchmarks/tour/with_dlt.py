"""The peer for any table: dlt, fed with Arrow and tuned as for the loads. It runs in the peers' environment."""

import gc
import json
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path

import dlt
import orjson
import pyarrow as pa

TYPES = {"INTEGER": pa.int64(), "DOUBLE": pa.float64(), "BOOLEAN": pa.bool_(), "DATE": pa.date32()}
TYPES |= {"TIMESTAMP": pa.timestamp("us", "UTC"), "DECIMAL(9,2)": pa.decimal128(9, 2)}
# Arrow's JSON reader takes no date, and no decimal from a number with fewer digits.
AS_IN_JSON = {pa.date32(): pa.string(), pa.decimal128(9, 2): pa.float64()}
PAGE_ROWS = 10_000


def as_table(records: list[dict], schema: pa.Schema, are_texts: bool = False) -> pa.Table:
    written = AS_IN_JSON | {TYPES["TIMESTAMP"]: pa.string()}
    types = {each.name: pa.string() if are_texts else written.get(each.type, each.type) for each in schema}
    return pa.Table.from_struct_array(pa.array(records, pa.struct(types))).cast(schema)


def pages(url: str) -> Iterator[list[dict]]:
    """The next is read while dlt writes this one."""
    import urllib3

    def page(offset: int) -> list[dict]:
        return orjson.loads(urllib3.request("GET", f"{url}/?offset={offset}&limit={PAGE_ROWS}").data)["data"]

    with ThreadPoolExecutor(1) as pool:
        ahead, offset = pool.submit(page, 0), 0
        while records := ahead.result():
            ahead = pool.submit(page, offset := offset + len(records))
            yield records


def elements(path: str) -> Iterator[dict]:
    from xml.etree.ElementTree import iterparse

    for _, element in iterparse(path):
        if element.tag == "reading":
            yield {child.tag: child.text for child in element}
            element.clear()


def in_pages(records: Iterator[dict]) -> Iterator[list[dict]]:
    return iter(lambda: list(islice(records, PAGE_ROWS)), [])


def read(source: str, query: str, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    if source.endswith(".csv"):
        from pyarrow import csv

        options = csv.ConvertOptions(column_types=schema, null_values=[""], strings_can_be_null=True)
        yield from csv.open_csv(source, csv.ReadOptions(block_size=8 * 2**20), convert_options=options)
    elif source.endswith(".jsonl"):
        from pyarrow import json

        parsing = json.ParseOptions(pa.schema({each.name: AS_IN_JSON.get(each.type, each.type) for each in schema}))
        yield from (
            each.cast(schema) for each in json.open_json(source, json.ReadOptions(block_size=8 * 2**20), parsing)
        )
    elif source.endswith(".json"):
        yield from (as_table(each, schema) for each in in_pages(iter(orjson.loads(Path(source).read_bytes()))))
    elif source.endswith(".xml"):
        yield from (as_table(each, schema, are_texts=True) for each in in_pages(elements(source)))
    elif source.startswith("http:"):
        yield from (as_table(each, schema) for each in pages(source))
    elif source.endswith(".parquet"):
        from pyarrow import parquet

        yield from (each.cast(schema) for each in parquet.ParquetFile(source).iter_batches(50_000))
    else:
        import connectorx

        batches = connectorx.read_sql(source, query, return_type="arrow_stream", batch_size=50_000)
        yield from (each.cast(schema) for each in batches if len(each))


def main(source: str, query: str, target: str, columns: str, disposition: str) -> None:
    gc.set_threshold(1_000_000)
    settings = {
        "compression": "none",
        "buffer_max_items": 10_000,
        "file_max_items": 250_000,
        "disable_compression": True,
    }
    for name, value in settings.items():
        dlt.config[f"data_writer.{name}"] = value
    file_format, dataset = "parquet", "public"
    if target.startswith("postgresql:"):
        destination = dlt.destinations.postgres(target)
    elif target.startswith(("mysql:", "sqlite:")):
        destination = dlt.destinations.sqlalchemy(target.replace("mysql:", "mysql+mysqldb:"))
        dataset = target.rpartition("/")[2] if target.startswith("mysql:") else "main"
    else:
        folder, _, file_format = target.rpartition(".")
        destination = dlt.destinations.filesystem(folder)
    schema = pa.schema({name: TYPES.get(kind, pa.string()) for name, kind in json.loads(columns).items()})
    keyed = {"primary_key": "id"} if disposition == "merge" else {}
    resource = dlt.resource(read(source, query, schema), name="loaded", write_disposition=disposition, **keyed)
    dlt.pipeline("tour", destination=destination, dataset_name=dataset).run(resource, loader_file_format=file_format)


if __name__ == "__main__":
    main(*sys.argv[1:])

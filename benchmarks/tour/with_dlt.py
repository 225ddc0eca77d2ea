"""The peer for any table: dlt, fed with Arrow and tuned as for the loads. It runs in the peers' environment."""

import gc
import json
import sys
from collections.abc import Iterator

import dlt
import pyarrow as pa

TYPES = {"INTEGER": pa.int64(), "DOUBLE": pa.float64(), "BOOLEAN": pa.bool_(), "DATE": pa.date32()}
TYPES |= {"TIMESTAMP": pa.timestamp("us", "UTC"), "DECIMAL(9,2)": pa.decimal128(9, 2)}


def read(source: str, query: str, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    if source.endswith(".csv"):
        from pyarrow import csv

        options = csv.ConvertOptions(column_types=schema, null_values=[""], strings_can_be_null=True)
        yield from csv.open_csv(source, csv.ReadOptions(block_size=8 * 2**20), convert_options=options)
    elif source.endswith(".jsonl"):
        from pyarrow import json

        # It reads no date, and no decimal from a number with fewer digits.
        looser = {pa.date32(): pa.string(), pa.decimal128(9, 2): pa.float64()}
        parsing = json.ParseOptions(pa.schema({each.name: looser.get(each.type, each.type) for each in schema}))
        yield from (
            each.cast(schema) for each in json.open_json(source, json.ReadOptions(block_size=8 * 2**20), parsing)
        )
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

"""A view's columns with fhirpathpy: compiled paths, orjson, the next page read ahead, and binary COPY."""

import gc
import json
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from uuid import UUID

import fhirpathpy
import orjson
import psycopg
import urllib3
from fhirpathpy.models import models

PAGE_SIZE = 1000
CONVERSIONS = {
    "uuid": UUID,
    "text": str,
    "timestamptz": datetime.fromisoformat,
    "float8": float,
    "int8": int,
    "bool": bool,
}


def resources(source_url: str) -> Iterator[dict]:
    http = urllib3.PoolManager()
    with ThreadPoolExecutor(1) as pool:
        ahead = pool.submit(http.request, "GET", f"{source_url}/Observation?_count={PAGE_SIZE}")
        while ahead:
            bundle = orjson.loads(ahead.result().data)
            link = next((each["url"] for each in bundle["link"] if each["relation"] == "next"), None)
            ahead = link and pool.submit(http.request, "GET", link)
            yield from (entry["resource"] for entry in bundle["entry"])


def main(source_url: str, database_url: str, table: str, columns_json: str) -> None:
    """Each column is a name, a type and a path."""
    gc.set_threshold(100_000)
    columns = json.loads(columns_json)
    readers = [(fhirpathpy.compile(path, models["r4"]), CONVERSIONS[kind]) for _, kind, path in columns]
    with psycopg.connect(database_url) as connection:
        connection.execute(f"CREATE TABLE IF NOT EXISTS {table} ({', '.join(f'{n} {kind}' for n, kind, _ in columns)})")
        connection.execute(f"TRUNCATE {table}")
        with connection.cursor().copy(f"COPY {table} FROM STDIN (FORMAT binary)") as copy:
            copy.set_types([kind for _, kind, _ in columns])
            for resource in resources(source_url):
                copy.write_row([convert(found[0]) if (found := read(resource)) else None for read, convert in readers])


if __name__ == "__main__":
    main(*sys.argv[1:])

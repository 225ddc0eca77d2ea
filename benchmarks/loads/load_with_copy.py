"""The floor: stream a ready-made binary COPY file into the table, over one connection."""

import sys

import psycopg

CHUNK_BYTES = 128 * 1024


def main(database_url: str, table: str, columns: str, copy_file: str) -> None:
    with psycopg.connect(database_url) as connection, open(copy_file, "rb") as file:
        connection.execute(f"CREATE TABLE IF NOT EXISTS {table} ({columns})")
        connection.execute(f"TRUNCATE {table}")
        with connection.cursor().copy(f"COPY {table} FROM STDIN (FORMAT binary)") as copy:
            while chunk := file.read(CHUNK_BYTES):
                copy.write(chunk)


if __name__ == "__main__":
    main(*sys.argv[1:])

"""The readings on disk, encoded ahead of time so that serving them costs next to nothing."""

import hashlib
import os
import sys
from array import array
from dataclasses import dataclass
from pathlib import Path

from benchmarks import WORK

from .encode import COPY_HEADER, COPY_TRAILER, aql_row, copy_row
from .readings import readings
from .verify import row_hash

# A change to any of these makes the cached files stale.
SOURCES = ("dataset.py", "encode.py", "readings.py", "schema.py", "verify.py")


@dataclass(frozen=True)
class Dataset:
    rows: int
    folder: Path

    @property
    def json_file(self) -> Path:
        """The AQL rows, each followed by a comma."""
        return self.folder / "rows.json"

    @property
    def offsets_file(self) -> Path:
        """Where each row starts in `json_file`, and where the last one ends, as 64-bit integers."""
        return self.folder / "rows.offsets"

    @property
    def copy_file(self) -> Path:
        return self.folder / "rows.pgcopy"

    @property
    def checksum_file(self) -> Path:
        return self.folder / "checksum"

    @property
    def checksum(self) -> int:
        return int(self.checksum_file.read_text())


def cached_dataset(rows: int) -> Dataset:
    code = b"".join(Path(__file__).with_name(name).read_bytes() for name in SOURCES)
    dataset = Dataset(rows, WORK / f"aql-{rows}-{hashlib.sha256(code).hexdigest()[:8]}")
    if not dataset.checksum_file.exists():
        print(f"Generating {rows:,} rows", file=sys.stderr)
        _write(dataset)
    return dataset


def _write(dataset: Dataset) -> None:
    dataset.folder.mkdir(parents=True, exist_ok=True)
    offsets = array("Q", [0])
    checksum = 0
    with dataset.json_file.open("wb") as json_file, dataset.copy_file.open("wb") as copy_file:
        copy_file.write(COPY_HEADER)
        for reading in readings(dataset.rows):
            offsets.append(offsets[-1] + json_file.write(aql_row(reading) + b","))
            copy_file.write(copy_row(reading))
            checksum += row_hash(reading)
        copy_file.write(COPY_TRAILER)
    dataset.offsets_file.write_bytes(offsets)
    # Written last: it also says that the other files are whole.
    dataset.checksum_file.write_text(str(checksum))
    # Or the kernel would write these files out during a timed run.
    os.sync()

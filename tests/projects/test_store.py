import io
import os
import random
import tracemalloc
import zipfile
from datetime import timedelta
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from projects.models import Project, StoredFile
from projects.sealed_files import CHUNK_BYTES, DamagedFile
from projects.store import FileDraft, file_read, file_readable, file_store

DAY = timedelta(days=1)


@pytest.fixture
def project(db):
    return Project.objects.create(slug="ward", name="Ward")


def test_any_part_reads_as_it_was_written(project):
    chance = random.Random(1)
    content = chance.randbytes(3 * CHUNK_BYTES + 17)
    draft, rest = FileDraft(project=project, lifetime=DAY, name="Novak, Ana.csv"), io.BytesIO(content)
    for size in (0, 1, CHUNK_BYTES, 5, len(content)):
        draft.stream.write(rest.read(size))
        draft.stream.flush()
    readable = file_readable(draft.finish())
    assert (readable.name, readable.size) == ("Novak, Ana.csv", len(content))
    assert "Novak" not in str(StoredFile.objects.values().get()) + repr(readable)
    assert content[100:120] not in Path(draft.stored.file.path).read_bytes()
    with readable.open() as file:
        for _ in range(100):
            start, size = chance.randrange(len(content) + 9), chance.choice([1, 999, CHUNK_BYTES + 1])
            file.seek(start)
            assert file.read(size) == content[start : start + size]
        assert (file.seek(-3, io.SEEK_END), file.read()) == (len(content) - 3, content[-3:])


def test_libraries_write_and_read_it(project):
    table, drafts = pa.table({"n": range(1000)}), [FileDraft(project=project, lifetime=DAY) for _ in range(2)]
    pq.write_table(table, drafts[0].stream)
    with zipfile.ZipFile(drafts[1].stream, "w") as archive:
        archive.writestr("sheet", "cells")
    with file_readable(drafts[0].finish()).open() as first, file_readable(drafts[1].finish()).open() as second:
        assert (pq.read_table(first), zipfile.ZipFile(second).read("sheet")) == (table, b"cells")


SEALED_CHUNK = CHUNK_BYTES + 20


@pytest.mark.parametrize(
    "damage",
    [
        lambda sealed: b"",
        lambda sealed: sealed[:-1],
        lambda sealed: sealed[:SEALED_CHUNK],
        lambda sealed: sealed[SEALED_CHUNK:] + sealed[:SEALED_CHUNK],
        lambda sealed: sealed[:50] + bytes([sealed[50] ^ 1]) + sealed[51:],
        lambda sealed: b"\xff" + sealed[1:],
    ],
)
def test_damage_is_noticed(project, damage):
    stored = file_store(project=project, content=bytes(2 * CHUNK_BYTES), lifetime=DAY)
    path = Path(stored.file.path)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(DamagedFile):
        file_read(stored)


def test_what_was_flushed_outlasts_a_writer_that_died_in_the_next_chunk(project):
    draft = FileDraft(project=project, lifetime=DAY)
    for line in (b"first\n", b"second\n", b"torn\n"):
        draft.stream.write(line)
        draft.stream.flush()
    os.truncate(draft.stored.file.path, draft.stored.file.size - 2)
    assert file_read(StoredFile.objects.get()) == b"first\nsecond\n"
    draft.discard()


def test_memory_stays_flat(project):
    block = bytes(2**20)
    tracemalloc.start()
    draft = FileDraft(project=project, lifetime=DAY)
    for _ in range(32):
        draft.stream.write(block)
    with file_readable(draft.finish()).open() as file:
        blocks = sum(each == block for each in iter(lambda: file.read(len(block)), b""))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    draft.discard()
    assert (blocks, peak < 5 * 2**20) == (32, True)

import pytest

from connections.connectors.files.formats import records, text


@pytest.fixture
def cut_into(monkeypatch):
    """Sets how many bytes of a file are read at once."""

    def cut(size):
        monkeypatch.setattr(text, "_FIRST_BYTES", max(size, 8))
        monkeypatch.setattr(text, "CHUNK_BYTES", size)
        monkeypatch.setattr(records, "_PAGE_RECORDS", 1 + size // 20)

    return cut

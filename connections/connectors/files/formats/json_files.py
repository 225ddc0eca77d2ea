"""JSON and JSON Lines."""

import re
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cached_property
from itertools import chain
from typing import Any

import msgspec

from connections.connectors.base.cells import decode_exactly
from connections.connectors.base.source import loosely
from connections.connectors.files.formats.errors import InvalidFile
from connections.connectors.files.formats.json_cursor import Cursor
from connections.connectors.files.formats.limits import MAX_COLUMNS, MAX_DEPTH, too_deep
from connections.connectors.files.formats.records import Record, RecordTable, several_lists
from connections.connectors.files.formats.table import NamedPicks
from connections.connectors.files.formats.text import Text, whole_lines


class JsonTable(RecordTable):
    """Several values may follow each other at the top. Lists on the way to the records are gone through."""

    place = "record"

    @cached_property
    def _text(self) -> Text:
        return Text(self)

    def records(self, picks: NamedPicks) -> Generator[Record, None, None]:
        path, ends, number = self._path, set[str](), 0
        with self._cursor() as cursor:
            while cursor.peek():
                for text in _values_at(cursor, path, ends):
                    number += 1
                    yield _record(number, text.encode())
        if ends == {"missed"}:
            raise InvalidFile("The file has nothing at record_path.")

    @contextmanager
    def _cursor(self) -> Iterator[Cursor]:
        with closing(self._text.chunks()) as chunks:
            cursor = Cursor(chunks)
            if not cursor.peek():
                raise InvalidFile("The file is empty.")
            yield cursor

    @cached_property
    def _path(self) -> Sequence[str]:
        if self.layout.record_path:
            return [step for step in re.split(r"[./]|\[\*?\]", self.layout.record_path.removeprefix("$")) if step]
        with self._cursor() as cursor:
            if cursor.peek() != "{":
                return []
            lists = dict(_lists(cursor, ()))
            if cursor.peek():
                return []
        paths = [path for path, is_filled in lists.items() if is_filled] or list(lists)
        if len(paths) > 1:
            raise several_lists([".".join(path) for path in paths])
        if paths:
            self.control.note("A file's records are those of its only list. For another choice, set record_path.")
        return paths[0] if paths else []


class JsonLinesTable(JsonTable):
    """A line that is not JSON spoils no other."""

    @property
    def place(self) -> str:  # type: ignore[override]
        return "record" if self.layout.record_path else "line"

    def records(self, picks: NamedPicks) -> Generator[Record, None, None]:
        if self.layout.record_path:
            yield from super().records(picks)
            return
        with closing(whole_lines(self._text.chunks())) as chunks:
            for number, line in enumerate(chain.from_iterable(map(bytes.splitlines, chunks)), 1):
                if line := line.strip():
                    yield _record(number, line)


def _values_at(cursor: Cursor, path: Sequence[str], ends: set[str]) -> Iterator[str]:
    """`ends` learns whether the path was ever found, and ever missed."""
    if not path:
        ends.add("found")
        if cursor.peek() == "[":
            yield from (cursor.value() for _ in cursor.items())
        elif (text := cursor.value()) != "null":
            yield text
    elif cursor.peek() == "[":
        for _ in cursor.items():
            yield from _values_at(cursor, path, ends)
    elif cursor.peek() == "{":
        is_found = False
        for key in cursor.keys():  # noqa: SIM118
            if loosely(key) == loosely(path[0]):
                is_found = True
                yield from _values_at(cursor, path[1:], ends)
            else:
                cursor.skip()
        if not is_found:
            ends.add("missed")
    else:
        ends.add("missed")
        cursor.skip()


def _lists(cursor: Cursor, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], bool]]:
    """Those of an object that hold objects or nothing, and whether they hold any."""
    for count, key in enumerate(cursor.keys()):
        if count > MAX_COLUMNS:
            raise InvalidFile(f"The file has an object of more than {MAX_COLUMNS:,} keys. Set record_path.")
        if cursor.peek() == "{":
            yield from _lists(cursor, (*path, key))
        elif cursor.peek() == "[":
            beginnings = {cursor.value()[0] for _ in cursor.items()}
            if "{" in beginnings or not beginnings:
                yield (*path, key), bool(beginnings)
        else:
            cursor.skip()


def _record(place: int, text: bytes) -> Record:
    try:
        level: list[Any] = [decode_exactly(text)]
    except RecursionError:
        raise too_deep() from None
    except (msgspec.DecodeError, UnicodeError):
        return Record(place, b"{}", "is not valid JSON")
    if text.count(b"{") + text.count(b"[") > MAX_DEPTH:
        for _ in range(MAX_DEPTH):
            inner = (each.values() if isinstance(each, dict) else each for each in level)
            level = [value for values in inner for value in values if isinstance(value, dict | list)]
        if level:
            raise too_deep()
    return Record(place, text)

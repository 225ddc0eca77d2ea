"""XML. A record's attributes and elements are its columns, by their names without a prefix."""

import re
from collections import Counter, defaultdict
from collections.abc import Generator
from contextlib import closing
from functools import cached_property
from typing import Any
from xml.etree.ElementTree import Element, TreeBuilder

import msgspec

from connections.connectors.base.source import loosely
from connections.connectors.files.formats.errors import InvalidFile
from connections.connectors.files.formats.file_types import HEAD_BYTES
from connections.connectors.files.formats.layout import FileLayout
from connections.connectors.files.formats.limits import MAX_COLUMNS, MAX_DEPTH, MAX_RECORD_BYTES, too_deep, too_long
from connections.connectors.files.formats.records import Page, Record, RecordTable, paged, several_lists
from connections.connectors.files.formats.table import NamedPicks
from connections.connectors.files.formats.text import Text
from connections.connectors.files.formats.xml_parsing import feed, local, new_parser
from projects.problems import InvalidDefinition

Path = tuple[str, ...]

_ABOUT_THE_XML = re.compile(r"xmlns(:|$)|xsi:|xml:space")


class XmlTable(RecordTable):
    has_numbers = False

    @cached_property
    def _text(self) -> Text:
        with self.file.open() as stream:
            declared = re.match(rb"""\s*<\?xml[^>]*encoding\s*=\s*["']([-\w.]+)""", stream.read(HEAD_BYTES))
        name = declared[1].decode() if declared else ""
        try:
            FileLayout.parse({"encoding": name})
        except InvalidDefinition:
            name = ""
        # A declaration that can be read byte by byte is not in UTF-16, whatever it says.
        return Text(self, "" if name.lower().startswith("utf") else name)

    def pages(self, picks: NamedPicks) -> Generator[Page, None, None]:
        return paged(self._records(picks))

    def _records(self, picks: NamedPicks) -> Generator[Record, None, None]:
        builder = _Builder(self._path, picks, self.layout.keep_spaces)
        with closing(self._text.chunks()) as chunks:
            for _ in feed(builder.parser, chunks):
                yield from builder.take()
        if not builder.has_seen_the_place:
            raise InvalidFile("The file has nothing at record_path.")

    @cached_property
    def _path(self) -> str:
        """It is matched with the end of an element's path, which begins with two slashes."""
        if written := self.layout.record_path.strip("/"):
            return "/" + "/".join(map(local, written.split("/")))
        outline = _Outline()
        with closing(self._text.chunks()) as chunks:
            for _ in feed(outline.parser, chunks):
                pass
        return "//" + "/".join(outline.record_path())


class _Outline:
    """Which elements have parts, and which of those are repeated."""

    def __init__(self) -> None:
        self.parser = new_parser()
        self.parser.StartElementHandler, self.parser.EndElementHandler = self._start, self._end
        self._open: list[tuple[Path, set[str]]] = [((), set())]
        self._children: dict[Path, Counter[Path]] = defaultdict(Counter)
        self._with_parts: set[Path] = set()
        self._repeated: set[Path] = set()

    def _start(self, name: str, attributes: dict[str, str]) -> None:
        parent, siblings = self._open[-1]
        path = (*parent, local(name))
        if len(path) > MAX_DEPTH:
            raise too_deep()
        if len(self._children) > 10 * MAX_COLUMNS or len(self._children[parent]) > MAX_COLUMNS:
            raise InvalidFile("The file has too many kinds of element to tell which are records. Set record_path.")
        self._children[parent][path] += 1
        self._with_parts.add(parent)
        if attributes and _own(attributes):
            self._with_parts.add(path)
        if name in siblings:
            self._repeated.add(path)
        siblings.add(name)
        self._open.append((path, set()))

    def _end(self, name: str) -> None:
        self._open.pop()

    def record_path(self) -> Path:
        lists = self._repeated & self._with_parts
        if outermost := sorted(each for each in lists if not any(each[:n] in lists for n in range(len(each)))):
            if len(outermost) > 1:
                raise several_lists(["/".join(path) for path in outermost])
            return outermost[0]
        # There is one record or none.
        path: Path = ()
        while len(children := list(self._children[path])) == 1 and children[0] in self._with_parts:
            path = children[0]
        if len(path) > 1:
            return path
        if inner := [child for child in children if self._children[child]]:
            raise several_lists(["/".join(each) for each in (path, *inner)])
        return path if path and children else (*(path or children[0]), "record")


class _Builder:
    def __init__(self, path: str, picks: NamedPicks, keep_spaces: bool) -> None:
        self.parser = new_parser()
        self.parser.StartElementHandler, self.parser.EndElementHandler = self._start, self._end
        self.has_seen_the_place = False
        self._path = path.casefold()
        self._keep_spaces = keep_spaces
        # An element that is picked by index is a list even where there is only one.
        self._listed = {
            tuple(step for step in (loosely(name), *pick.fields[:n]) if isinstance(step, str))
            for name, pick in picks
            for n, field in enumerate(pick.fields)
            if isinstance(field, int)
        }
        self._around = ["/"]
        self._is_empty = False
        self._tree = TreeBuilder()
        self._depth = self._line = self._first_byte = 0
        self._records: list[Record] = []

    def take(self) -> list[Record]:
        if self._depth and self.parser.CurrentByteIndex - self._first_byte > MAX_RECORD_BYTES:
            raise too_long("record")
        records, self._records = self._records, []
        return records

    def _start(self, name: str, attributes: dict[str, str]) -> None:
        if self._depth + len(self._around) > MAX_DEPTH:
            raise too_deep()
        if not self._depth:
            path = f"{self._around[-1]}/{local(name).casefold()}"
            self._is_empty = not (path.endswith(self._path) or path.replace("/", ".").endswith(f".{self._path[1:]}"))
            if self._is_empty:
                self._around.append(path)
                return
            self.has_seen_the_place = True
            self._line, self._first_byte = self.parser.CurrentLineNumber, self.parser.CurrentByteIndex
            self._tree = TreeBuilder()
            self.parser.CharacterDataHandler = self._tree.data
        self._depth += 1
        self._tree.start(name, attributes)

    def _end(self, name: str) -> None:
        if not self._depth:
            # An export of no records has their parent with nothing in it.
            path, parent = self._around.pop(), self._path.rpartition("/")[0]
            is_parent = path.endswith(parent) if parent else len(self._around) == 1
            self.has_seen_the_place |= self._is_empty and is_parent
            self._is_empty = False
            return
        self._depth -= 1
        element = self._tree.end(name)
        if not self._depth:
            self.parser.CharacterDataHandler = None
            value = self._value(element, ())
            record = value if isinstance(value, dict) else {"value": value} if value else {}
            self._records.append(Record(self._line, msgspec.json.encode(record)))

    def _value(self, element: Element, path: Path) -> Any:
        """Text that has attributes or elements beside it is their object's `value`."""
        text = element.text or ""
        if len(element):
            is_mixed = text.strip() or any(child.tail and child.tail.strip() for child in element)
            text = "".join(element.itertext()) if is_mixed else ""
        text = text if self._keep_spaces else text.strip()
        attributes = _own(element.attrib) if element.keys() else {}
        if not attributes and not len(element):
            return text or None
        groups: dict[str, list[Any]] = {}
        for child in element:
            name = local(child.tag)
            inner = (*path, name if path else loosely(name)) if self._listed else ()
            groups.setdefault(name, []).append(self._value(child, inner))
        parts = {
            name: values
            if len(values) > 1 or (self._listed and (*path, name if path else loosely(name)) in self._listed)
            else values[0]
            for name, values in groups.items()
        }
        if text:
            parts["#text" if "value" in parts else "value"] = text
        named = {f"@{name}" if name in parts else name: value or None for name, value in attributes.items()}
        return named | parts


def _own(attributes: dict[str, str]) -> dict[str, str]:
    """A prefix stays only where two attributes would otherwise have one name."""
    kept = {name: value for name, value in attributes.items() if not _ABOUT_THE_XML.match(name)}
    short = {local(name): value for name, value in kept.items()}
    return short if len(short) == len(kept) else kept

"""An API's answer. It is decoded only along the paths that are asked for, so that numbers stay as they were written."""

import codecs
from collections.abc import Collection, Mapping
from functools import cached_property

import msgspec
from msgspec import Raw

from connections.connectors.base.source import Fields
from connections.connectors.rest.paths import AnswerPath

_decode_object = msgspec.json.Decoder(dict[str, Raw]).decode
_decode_list = msgspec.json.Decoder(list[Raw]).decode
_FAILURES = {"success": "false", "ok": "false", "status": "error"}


class NotJson(Exception):
    pass


class Node:
    """A JSON value. What is absent reads as null."""

    def __init__(self, raw: Raw | bytes = b"null", headers: Mapping[str, str] | None = None) -> None:
        self.json = bytes(raw)
        self.headers = headers or {}

    @classmethod
    def parse(cls, body: bytes, headers: Mapping[str, str]) -> "Node":
        """No body counts as null. Raises `NotJson`."""
        body = body.removeprefix(codecs.BOM_UTF8).strip() or b"null"
        try:
            body.decode()
            return cls(msgspec.json.decode(body, type=Raw), headers)
        except (ValueError, RecursionError):
            raise NotJson from None

    @property
    def is_null(self) -> bool:
        return self.json == b"null"

    @property
    def is_object(self) -> bool:
        return self.json.startswith(b"{")

    @property
    def is_list(self) -> bool:
        return self.json.startswith(b"[")

    @cached_property
    def fields(self) -> dict[str, "Node"]:
        return {name: Node(raw) for name, raw in _decode_object(self.json).items()} if self.is_object else {}

    @cached_property
    def items(self) -> list["Node"]:
        return list(map(Node, self.item_texts))

    @property
    def item_texts(self) -> list[bytes]:
        return list(map(bytes, _decode_list(self.json))) if self.is_list else []

    @property
    def text(self) -> str:
        """A string without its quotes, nothing for null, and anything else as JSON."""
        if self.json.startswith(b'"'):
            return msgspec.json.decode(self.json, type=str)
        return "" if self.is_null else self.json.decode()

    @property
    def has_content(self) -> bool:
        if self.is_object or self.is_list:
            return bool(self.json[1:-1].strip())
        return self.text not in ("", "false", "0")

    @property
    def count(self) -> int | None:
        """Also from a Content-Range, such as "items 0-24/319"."""
        digits = self.text.rpartition("/")[2].removesuffix(".0")
        return int(digits) if digits.isascii() and digits.isdigit() and len(digits) < 19 else None

    def at(self, path: AnswerPath) -> "Node":
        return Node(msgspec.json.encode(self.headers.get(path.header))) if path.header else self.below(path.fields)

    def below(self, fields: Fields) -> "Node":
        node = self
        for step in fields:
            if isinstance(step, str):
                node = node.fields.get(step) or Node()
            else:
                node = node.items[step] if -len(node.items) <= step < len(node.items) else Node()
        return node

    def ends_at(self, fields: Fields) -> bool:
        """Whether a null or an empty list is written on the way there, as opposed to a field being absent."""
        node = self
        for step in fields:
            if node.is_null or (node.is_list and not node.items):
                return True
            if isinstance(step, str) and step not in node.fields:
                return False
            node = node.below((step,))
        return node.is_null

    def error(self, path: AnswerPath | None, data_fields: Collection[str] = ()) -> str:
        """With no path, the usual places are tried, other than `data_fields`."""
        if path:
            found = self.at(path)
            return found.text if found.has_content else ""
        said = {name.lower(): node for name, node in self.fields.items() if name not in data_fields}
        for name in ("error", "errors"):
            if name in said and said[name].has_content:
                return said[name].text
        has_failed = any(name in said and said[name].text.lower() == word for name, word in _FAILURES.items())
        return self.text if has_failed else ""

"""JSON, with numbers to their last digit."""

import json
import re
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from connections.connectors.base.target import TargetColumn
from connections.connectors.base.types import Kind
from connections.connectors.files.writing.texts import end_to_end, joined, rewritten, spelled
from connections.connectors.files.writing.writer import TableWriter

# JSON allows these in a text, but some readers of lines end a line at them.
_LINE_ENDS = "\x85\u2028\u2029"


class JsonLinesWriter(TableWriter):
    def _write(self, arrays: list[pa.Array]) -> None:
        self._out.write(end_to_end(joined(json_objects(self.plan.columns, arrays), "\n")))


def json_objects(columns: Sequence[TargetColumn], arrays: Sequence[pa.Array]) -> pa.Array:
    """Each row as the text of an object, on one line."""
    parts = []
    for position, (column, values) in enumerate(zip(columns, arrays, strict=True)):
        parts += [f"{',' if position else '{'}{_string(column.name)}:", json_values(values, column.type.kind)]
    return joined(*parts, "}")


def json_values(values: pa.Array, kind: Kind) -> pa.Array:
    """Each value as JSON text, null included."""
    texts = spelled(values, kind)
    match kind:
        case Kind.STRING:
            texts = joined('"', rewritten(texts, rf'["\\\x00-\x1f{_LINE_ENDS}]', lambda t: _string(t)[1:-1]), '"')
        case Kind.JSON:
            texts = rewritten(texts, rf"[\r\n{_LINE_ENDS}]", _on_one_line)
        case Kind.DOUBLE:
            # JSON has no such numbers.
            texts = rewritten(texts, "n", lambda text: f'"{json.dumps(float(text))}"')
        case Kind.TIMESTAMP | Kind.LOCAL_TIMESTAMP:
            texts = joined('"', pc.replace_substring(texts, " ", "T"), '"')
        case Kind.DATE | Kind.TIME | Kind.UUID | Kind.BINARY:
            texts = joined('"', texts, '"')
    return texts.fill_null("null")


def _string(text: str) -> str:
    return _on_one_line(json.dumps(text, ensure_ascii=False))


def _on_one_line(document: str) -> str:
    spaced = re.sub(r"[\r\n]", " ", document)
    return re.sub(f"[{_LINE_ENDS}]", lambda end: f"\\u{ord(end[0]):04x}", spaced)

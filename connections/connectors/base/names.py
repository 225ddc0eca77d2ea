"""Table names. Whatever a name holds, it is used exactly as written, and always quoted."""

import re
from dataclasses import dataclass

RESERVED_PREFIX = "etlportal_"
ORIGIN_COLUMN = "etlportal_origin"

_PART = r'"(?:[^"]|"")+"|[^.]+'


@dataclass(frozen=True)
class TableName:
    schema: str | None
    name: str

    @classmethod
    def parse(cls, text: str) -> "TableName":
        match = re.fullmatch(rf'("(?:[^"]|"")+")|(?:({_PART})\.)?({_PART})', text)
        if not match:
            raise ValueError('Write table or schema.table. A name with a dot in it goes in "double quotes".')
        table = cls(match[2] and _unquote(match[2]), _unquote(match[1] or match[3]))
        if table.name.lower().startswith(RESERVED_PREFIX):
            raise ValueError(f"Names that begin with {RESERVED_PREFIX} are kept for receipts and locks.")
        return table

    def __str__(self) -> str:
        return f"{self.schema}.{self.name}" if self.schema else self.name


def _unquote(part: str) -> str:
    return part[1:-1].replace('""', '"') if re.fullmatch(r'"(?:[^"]|"")+"', part) else part

"""What a pick takes from one JSON cell. These are the rules; `json_rows` applies them in bulk."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import msgspec
import pyarrow as pa

from connections.connectors.base.batch import Cells
from connections.connectors.base.source import Fields, Pick
from connections.connectors.base.types import Kind

# Fractions stay as they were written. A float would round them.
decode_exactly = msgspec.json.Decoder(float_hook=msgspec.Raw).decode
_SHAPES: dict[type, str] = {list: "a list", dict: "an object"}


class Found(NamedTuple):
    """`path` leads from the cell to `value`. If that is a magnitude, `quantity` is the object around it."""

    value: Any
    path: Fields = ()
    quantity: dict[str, Any] | None = None
    problem: str | None = None


def find(cell: Any, pick: Pick) -> Found:
    value, path, parent = cell, pick.fields, None
    for field in pick.fields:
        if value is None:
            return Found(None)
        if isinstance(field, int) and isinstance(value, list):
            value, parent = value[field] if field < len(value) else None, None
        elif isinstance(field, str) and isinstance(value, dict):
            value, parent = value.get(field), value
        else:
            wanted = f"item [{field}]" if isinstance(field, int) else f'field "{field}"'
            shape = _SHAPES.get(type(value), "a plain value")
            return Found(value, problem=f"is {shape}, which has no {wanted}")

    while isinstance(value, dict) and pick.kind is not Kind.JSON:
        field = "magnitude" if pick.kind.is_number and "magnitude" in value else "value"
        if field in value:
            value, path, parent = value[field], (*path, field), value
        elif pick.kind is Kind.STRING:
            break
        elif "null_flavour" in value:
            return Found(None)
        else:
            return Found(value, problem="is an object with no value: pick one of its fields, or use JSON")
    if isinstance(value, list) and pick.kind not in (Kind.JSON, Kind.STRING):
        return Found(value, problem="is a list: pick one item, or use JSON")
    return Found(value, path, parent if path[-1:] == ("magnitude",) else None)


def pick_one_by_one(cells: Iterable[Any], pick: Pick) -> Cells:
    found = [find(cell, pick) for cell in cells]
    values = _texts((each.value for each in found), quoted=pick.kind is Kind.JSON)
    problems = {row: each.problem for row, each in enumerate(found) if each.problem}
    if not pick.measured or not any(each.quantity for each in found):
        return Cells(values, problems)
    units, status = (
        _texts(each.quantity and each.quantity.get(name) for each in found) for name in ("units", "magnitude_status")
    )
    return Cells(values, problems, units, status)


def _texts(values: Iterable[Any], quoted: bool = False) -> pa.Array:
    encode = msgspec.json.encode
    return pa.array([v if v is None or (type(v) is str and not quoted) else encode(v) for v in values], pa.string())

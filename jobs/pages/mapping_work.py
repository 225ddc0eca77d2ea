"""Fits a mapping to its query, and shows what the preview had for each column."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from pydantic import TypeAdapter, ValidationError

from connections.connectors.base.source import Fields, QueryShape
from jobs.engine.binding import locate
from jobs.engine.definitions import MAX_COLUMNS
from jobs.pages.job_draft import Column
from jobs.previews import Preview

_SAMPLES = 3
_CHARACTERS = 60
_FIELDS_OF_A_COLUMN = 40
_DEEPEST_FIELD = 5


@dataclass(frozen=True)
class Seen:
    """One column of the query, or one field in its cells."""

    type: str
    values: list[str]
    is_object: bool = False


_SEEN = TypeAdapter(dict[str, Seen])


@dataclass(frozen=True)
class Offer:
    source: str
    seen: Seen


def samples_of(preview: Preview) -> str:
    """By the text that a mapping's `from` would have."""
    types = {each.get("from", each["column"]): each.get("type", "STRING") for each in preview.mapping}
    seen = {}
    for position, column in enumerate(preview.columns):
        found: dict[str, list[Any]] = {}
        for row in preview.rows:
            for source, value in _with_fields(_source_name(column["name"], column["path"]), row[position]):
                if source in found or len(found) < _FIELDS_OF_A_COLUMN:
                    found.setdefault(source, []).append(value)
        for source, values in found.items():
            shown = list(dict.fromkeys(map(cell_text, values)))[:_SAMPLES]
            is_object = any(isinstance(value, dict | list) for value in values)
            seen[source] = Seen(
                types.get(source) or _type_of(values), [text[:_CHARACTERS] for text in shown], is_object
            )
    return _SEEN.dump_json(seen).decode()


def read_samples(text: str) -> dict[str, Seen]:
    with suppress(ValidationError):
        return _SEEN.validate_json(text)
    return {}


def cell_text(cell: Any) -> str:
    """Short, as for a table on a page."""
    if isinstance(cell, dict):
        names = [
            name for name in ("magnitude_status", "magnitude", "units", "value") if cell.get(name) not in (None, "=")
        ]
        if names:
            return " ".join(cell_text(cell[name]) for name in names)
    if isinstance(cell, dict | list | bool):
        return json.dumps(cell, default=float, ensure_ascii=False)
    return "" if cell is None else str(cell)


def refit(mapping: list[Column], old: QueryShape | None, new: QueryShape, suggested: Sequence[Column]) -> list[Column]:
    """Keeps every row as it was edited, follows a changed alias, and adds only the columns that are new."""
    kept = [_followed(column, old, new) for column in mapping]
    before = {text for column in (old.columns if old and mapping else ()) for text in (column.name, column.path)}
    used = {place[0] for column in kept if (place := place_of(column.origin, new))}
    for column in suggested:
        place = place_of(column.origin, new)
        if place and place[0] not in used and not before & {new.columns[place[0]].path, _alias(new, place[0])}:
            add(kept, column.origin, column.type, column.column)
    return kept


def rereading(mapping: list[Column], old: QueryShape | None, new: QueryShape) -> list[str]:
    """The columns whose source keeps its name, and now stands for another path."""
    places = ((column, old and place_of(column.origin, old), place_of(column.origin, new)) for column in mapping)
    return [
        each.column
        for each, was, now in places
        if old and was and now and old.columns[was[0]].path != new.columns[now[0]].path
    ]


def add(mapping: list[Column], source: str, column_type: str, name: str = "", position: int | None = None) -> None:
    name = name or re.sub(r"[\W_]+", "_", source.rpartition("/")[2]).strip("_").lower()[-60:]
    taken = {column.column.casefold() for column in mapping}
    free = next(n for n in (name, *(f"{name}_{k}" for k in range(2, len(taken) + 3))) if n.casefold() not in taken)
    if len(mapping) < MAX_COLUMNS:
        mapping.insert(
            len(mapping) if position is None else position, Column(column=free, source=source, type=column_type)
        )


def offers(mapping: list[Column], shape: QueryShape, samples: dict[str, Seen]) -> tuple[list[Offer], list[Offer]]:
    """What could be added: the query's columns that are not loaded at all, and the fields of the others."""
    places = {place for column in mapping if (place := place_of(column.origin, shape))}
    used = {position for position, _ in places}
    places |= {(position, (*fields, "value")) for position, fields in places}  # what an object gives by itself
    names = [_source_name(column.name, column.path) for column in shape.columns]
    columns = [Offer(name, samples.get(name, Seen("STRING", []))) for n, name in enumerate(names) if n not in used]
    fields = [
        Offer(source, seen)
        for source, seen in samples.items()
        if not seen.is_object and (place := place_of(source, shape)) and place[1] and place not in places
    ]
    return columns, fields


def fields_in(source: str, samples: dict[str, Seen]) -> list[Offer]:
    inside = (f"{source}.", f"{source}[")
    return [Offer(name, seen) for name, seen in samples.items() if name.startswith(inside) and not seen.is_object]


def place_of(source: str, shape: QueryShape) -> tuple[int, Fields] | None:
    with suppress(ValueError):
        return locate(source, shape)
    return None


def _followed(column: Column, old: QueryShape | None, new: QueryShape) -> Column:
    place = old and place_of(column.origin, old)
    if not old or not place:
        return column
    if place_of(column.origin, new):  # a name that is still there means what the query now says
        return column
    was = old.columns[place[0]]
    for each in new.columns:
        if each.path == was.path:
            fields = "".join(f"[{field}]" if isinstance(field, int) else f".{field}" for field in place[1])
            return column.model_copy(update={"source": _source_name(each.name, each.path) + fields})
    return column


def _alias(shape: QueryShape, position: int) -> str:
    return _source_name(shape.columns[position].name, shape.columns[position].path)


def _source_name(name: str, path: str) -> str:
    return path if name.startswith("#") else name


def _with_fields(source: str, cell: Any, depth: int = 0) -> Iterator[tuple[str, Any]]:
    if cell is None:
        return
    yield source, cell
    if isinstance(cell, dict) and depth < _DEEPEST_FIELD:
        for name, value in cell.items():
            if re.fullmatch(r"[^\W_]\w*", name):
                yield from _with_fields(f"{source}.{name}", value, depth + 1)
    elif isinstance(cell, list) and cell and depth < _DEEPEST_FIELD:
        yield from _with_fields(f"{source}[0]", cell[0], depth + 1)


def _type_of(values: list[Any]) -> str:
    """A whole number in a few rows does not rule out a fraction in the next."""
    types = {type(value) for value in values}
    return "BOOLEAN" if types == {bool} else "DOUBLE" if types <= {int, Decimal} else "STRING"

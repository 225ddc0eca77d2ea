"""What the forms of sources and of targets have in common."""

from collections.abc import Mapping
from pathlib import PurePosixPath

from connections.connectors.files.formats.file_types import endings
from connections.connectors.files.formats.layout import FileLayout
from projects.pages.definition_forms.drawing import Look, Looks

AUTOMATIC = {"auto": "Automatic"}
FORMATS = {"csv": "CSV", "excel": "Excel", "json": "JSON", "jsonl": "JSON Lines", "xml": "XML", "parquet": "Parquet"}
TYPES = ["STRING", "STRING(100)", "INTEGER", "DECIMAL(10,2)", "DOUBLE", "BOOLEAN", "DATE", "TIME", "TIMESTAMP"]
TYPES += ["LOCAL_TIMESTAMP", "UUID", "JSON", "BINARY"]
ENDPOINT = {"method": Look(redraws=True), "path": Look(widget="code")}


def looks_from(looks: Mapping[str, Look]) -> Looks:
    """Any other field is folded away."""
    return lambda slot, _: looks.get(slot.name, Look(folded=True))


def format_named(chosen: str, file_name: str) -> str:
    """Nothing where neither tells it."""
    ending = PurePosixPath(file_name.strip()).suffix.lower()
    suited = (name for name in FORMATS if ending in endings(FileLayout.parse({"format": name})))
    return chosen if chosen in FORMATS else next(suited, "")

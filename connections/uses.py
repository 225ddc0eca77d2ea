"""What a connection is for. A database can be a source, a target, or both."""

from collections.abc import Sequence

from connections.connectors.registry import ConnectionKind
from connections.models import Connection

_USES = {"source": "source", "target": "target", "receiver": "webhook"}


def serves_as(kind: ConnectionKind) -> str:
    return " or ".join(word for use, word in _USES.items() if getattr(kind, use)).capitalize()


def leaning(connection: Connection) -> str:
    """The use that it seems to be meant for: "source", "target", or nothing where that does not show."""
    kind = connection.kind
    if not (kind.source and kind.target):
        return "source" if kind.source else "target" if kind.target else ""
    is_read, is_written = connection.jobs_reading.exists(), connection.jobs_writing.exists()
    if is_read != is_written:
        return "source" if is_read else "target"
    # The embedded database has only what is loaded into it.
    return "target" if kind.name == "sqlite" else ""


def obvious_choice(connections: Sequence[Connection], use: str) -> str:
    """The name of the one connection that a new job would have for this use. Nothing where there is doubt."""
    able = {each.name: leaning(each) for each in connections if getattr(each.kind, use)}
    meant = [name for name, found in able.items() if found == use]
    likely = meant or [name for name, found in able.items() if not found]
    return likely[0] if len(likely) == 1 else ""


def first_pair(connections: Sequence[Connection]) -> dict[str, Connection | None]:
    """A source and a target for the first job. Each connection counts once, and as the source if in doubt."""
    ranked = sorted(connections, key=lambda each: (not leaning(each), each.pk))
    source = next((each for each in ranked if each.kind.source and leaning(each) != "target"), None)
    return {"source": source, "target": next((each for each in ranked if each.kind.target and each != source), None)}

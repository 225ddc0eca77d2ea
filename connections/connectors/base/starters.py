from dataclasses import dataclass


@dataclass(frozen=True)
class Starter:
    """A query to start from, as it is typed."""

    name: str
    description: str
    query: str

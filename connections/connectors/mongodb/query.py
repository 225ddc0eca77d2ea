from pydantic import Field

from projects.definition import Definition


class DocumentQuery(Definition):
    """What a job asks of MongoDB."""

    collection: str = Field(description="The collection to read.")

from pydantic import Field

from projects.definition import Definition


class RestRequest(Definition):
    """What a job asks of an API."""

    path: str = Field("", description="After the connection's address.")

from pydantic import Field

from connections.connectors.base.delivery import Delivery
from connections.connectors.base.target import Action


class FileOutput(Delivery):
    """The file that a job writes."""

    actions = (Action.TRUNCATE,)

    name: str = Field(description="The file's name.")

    @property
    def label(self) -> str:
        return self.name

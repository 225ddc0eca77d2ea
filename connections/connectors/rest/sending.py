from pydantic import Field

from connections.connectors.base.delivery import Delivery
from connections.connectors.base.target import Action


class RestDelivery(Delivery):
    """How a job's rows are sent to an API."""

    actions = (Action.KEEP,)

    path: str = Field("", description="After the connection's address.")

    @property
    def label(self) -> str:
        return self.path

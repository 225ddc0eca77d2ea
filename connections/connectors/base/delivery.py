"""What a job tells a target that has no tables."""

from collections.abc import Sequence
from typing import ClassVar

from connections.connectors.base.target import Action
from projects.definition import Definition
from projects.problems import Problem


class Delivery(Definition):
    # The first is the default.
    actions: ClassVar[tuple[Action, ...]]

    @property
    def label(self) -> str:
        """Stands where a table's name would. Two deliveries with the same one go to the same place."""
        raise NotImplementedError

    def problems(self, columns: Sequence[str]) -> list[Problem]:
        """For a job whose rows have these columns."""
        return []

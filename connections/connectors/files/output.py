"""The file that a job writes."""

from datetime import datetime
from pathlib import PurePosixPath
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from connections.connectors.base.delivery import Delivery
from connections.connectors.base.target import Action
from connections.connectors.files.names import InnerPath, filled, joined, placeholders
from projects.addresses import Addresses
from projects.definition import invalid
from projects.problems import Problem

Format = Literal["csv", "excel", "jsonl", "parquet"]

_FORMATS: dict[str, Format] = {
    ".csv": "csv",
    ".tsv": "csv",
    ".xlsx": "excel",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".parquet": "parquet",
}


def _dated(path: str) -> str:
    if set(placeholders(path)) - {"date", "time"}:
        raise ValueError("In braces, write the run's {date} or {time}, or a spelling of your own: {date:%Y%m}.")
    return path


DatedPath = Annotated[InnerPath, AfterValidator(_dated)]


class FileOutput(Delivery):
    """The file that a job writes."""

    actions = (Action.TRUNCATE,)

    name: DatedPath = Field(
        description="Ends in .csv, .tsv, .xlsx, .jsonl or .parquet. It may hold the run's `{date}` and `{time}`."
    )
    folder: DatedPath = Field("", description="For a folder or SFTP: where it goes, inside the connection's folder.")
    mail_to: Addresses = Field([], description="Who gets the file by e-mail. A project admin must have approved each.")

    @model_validator(mode="after")
    def _has_a_format(self) -> Self:
        if self._ending not in _FORMATS:
            raise invalid(Problem(("name",), f"The ending decides the format. Choose from: {', '.join(_FORMATS)}."))
        return self

    @property
    def _ending(self) -> str:
        return PurePosixPath(self.name).suffix.lower()

    @property
    def format(self) -> Format:
        return _FORMATS[self._ending]

    @property
    def label(self) -> str:
        return joined(self.folder, self.name)

    def path_at(self, moment: datetime) -> str:
        spelt = self.label.replace("{date}", "{date:%Y-%m-%d}").replace("{time}", "{time:%H%M%S}")
        return filled(spelt, {"date": moment, "time": moment})

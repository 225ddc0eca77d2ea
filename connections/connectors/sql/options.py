"""The options that connections to database servers share."""

from abc import abstractmethod
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from pydantic import Field, field_validator, model_validator

from connections.connectors.base.certificates import CaCertificate
from connections.connectors.base.options import ConnectionDefinition, Secret, Text
from connections.connectors.sql.lexicon import Lexicon
from projects.problems import Problem


@dataclass(frozen=True)
class Login:
    """What a URL says of the user. `without_password` is the URL as it may be stored and shown."""

    user: str
    without_password: str
    password: str = field(repr=False)


class SqlConnection(ConnectionDefinition):
    @classmethod
    @abstractmethod
    def lexicon(cls) -> Lexicon: ...


class ServerConnection(SqlConnection):
    url: Text = Field(description="A JDBC string. A password in it is moved to `password`.")
    username: Text = Field("", description="Left out: the one in the URL.")
    password: Secret = Field(None, description="The user's password.")
    ca_certificate: CaCertificate = Field(
        "", description="A private CA, as PEM text. Only it is trusted, and TLS is then verified in full by default."
    )
    work_schema: Text = Field("", description="Where receipts and locks are kept. Left out: beside each table.")
    read_only: bool = Field(False, description="For a source: no job can load into it, and its test asks for no more.")
    allow_procedures: bool = Field(False, description="Lets plans and jobs call this database's stored procedures.")

    # Shortened by `impatient`.
    _connect_seconds: int = 15

    @classmethod
    @abstractmethod
    def login_in(cls, url: str) -> Login:
        """Raises `ValueError` for a URL that cannot be used, in words that repeat nothing of it."""

    @model_validator(mode="before")
    @classmethod
    def _move_password(cls, data: Any) -> Any:
        if isinstance(data, dict) and isinstance(data.get("url"), str):
            with suppress(ValueError):  # reported at the field
                login = cls.login_in(data["url"])
                password = data.get("password") or login.password or data.get("password")
                return {**data, "url": login.without_password, "password": password}
        return data

    @field_validator("url")
    @classmethod
    def _readable(cls, url: str) -> str:
        cls.login_in(url)
        return url

    @property
    def user(self) -> str:
        return self.username or self.login_in(self.url).user

    @property
    def connect_seconds(self) -> int:
        return self._connect_seconds

    def impatient(self, seconds: float) -> "ServerConnection":
        copy = self.model_copy()
        copy._connect_seconds = min(self._connect_seconds, max(2, int(seconds)))
        return copy

    def problems(self) -> list[Problem]:
        return [] if self.user else [Problem(("username",), "This is required, here or in the URL.")]

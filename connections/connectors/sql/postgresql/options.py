from contextlib import suppress
from typing import Any

from pydantic import Field, field_validator, model_validator

from connections.connectors.base.certificates import CaCertificate
from connections.connectors.base.names import TableName
from connections.connectors.base.options import ConnectionDefinition, Secret, Text
from connections.connectors.sql.postgresql.url import parse_url
from projects.problems import Problem

_NAME_BYTES = 63
_TOO_LONG = f"PostgreSQL would cut this name, as it is longer than {_NAME_BYTES} bytes."
_SYSTEM_COLUMNS = {"tableoid", "xmin", "cmin", "xmax", "cmax", "ctid"}


class PostgresConnection(ConnectionDefinition):
    """PostgreSQL 9.6 or later."""

    url: Text = Field(description="A JDBC string or a postgresql:// URL. A password in it is moved to `password`.")
    username: Text = Field("", description="Left out: the one in the URL.")
    password: Secret = Field(None, description="The user's password.")
    ca_certificate: CaCertificate = Field(
        "", description="A private CA, as PEM text. Only it is trusted, and sslmode defaults to verify-full."
    )
    work_schema: Text = Field("", description="Where receipts and locks are kept. Left out: beside each table.")

    @model_validator(mode="before")
    @classmethod
    def _move_password(cls, data: Any) -> Any:
        if isinstance(data, dict) and isinstance(data.get("url"), str):
            with suppress(ValueError):  # reported at the field
                url = parse_url(data["url"])
                return {
                    **data,
                    "url": url.without_password,
                    "password": data.get("password") or url.password or data.get("password"),
                }
        return data

    @field_validator("url")
    @classmethod
    def _readable(cls, url: str) -> str:
        parse_url(url)
        return url

    @property
    def settings(self) -> dict[str, str]:
        """For libpq."""
        return parse_url(self.url, "verify-full" if self.ca_certificate else "prefer").settings

    @property
    def address(self) -> tuple[Any, ...]:
        settings = self.settings
        # Whoever weakens TLS or chooses the CA can pose as the server. Modes that allow plain text promise nothing.
        mode = settings["sslmode"] if settings["sslmode"].startswith(("require", "verify")) else ""
        protection = (mode, self.ca_certificate, settings.get("channel_binding") == "require")
        return (self.type, settings["host"], settings["port"], *protection)

    def impatient(self, seconds: float) -> "PostgresConnection":
        # Of two equal options, the later counts.
        url = f"{self.url}{'&' if '?' in self.url else '?'}connect_timeout={max(2, int(seconds))}"
        return self.model_copy(update={"url": url})

    def problems(self) -> list[Problem]:
        problems = []
        if not self.username and not parse_url(self.url).settings["user"]:
            problems.append(Problem(("username",), "This is required, here or in the URL."))
        if self.ca_certificate and not self.settings["sslmode"].startswith("verify"):
            message = "The URL's sslmode checks no certificate. Leave it out, or use verify-full or verify-ca."
            problems.append(Problem(("ca_certificate",), message))
        if len(self.work_schema.encode()) > _NAME_BYTES:
            problems.append(Problem(("work_schema",), _TOO_LONG))
        return problems

    def table_problems(self, table: TableName, columns: list[str]) -> list[Problem]:
        schema = table.schema or ""
        problems = []
        if max(len(table.name.encode()), len(schema.encode())) > _NAME_BYTES:
            problems.append(Problem(("table",), _TOO_LONG))
        if schema.startswith("pg_") or schema == "information_schema":
            problems.append(Problem(("table",), "This schema belongs to PostgreSQL itself."))
        for position, name in enumerate(columns):
            if len(name.encode()) > _NAME_BYTES:
                problems.append(Problem(("mapping", position, "column"), _TOO_LONG))
            if name in _SYSTEM_COLUMNS:
                problems.append(Problem(("mapping", position, "column"), "PostgreSQL keeps this name for itself."))
        return problems

    def table_identity(self, table: TableName) -> tuple[Any, ...]:
        url = parse_url(self.url)
        database = (self.type, *(url.settings[name] for name in ("host", "port", "dbname")))
        return (database, table.schema or url.schema_path or "public", table.name)

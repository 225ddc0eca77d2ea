import json
import os
import re
from contextlib import closing
from uuid import UUID

import mssql_python

from connections.connectors.sql.mssql.url import parse_url
from tests.warehouses import Warehouse

mssql_python.pooling(enabled=False)


class MsSqlWarehouse(Warehouse):
    lacks = frozenset({"deferred constraints", "date literals", "subnormal numbers", "emoji as one character"})
    # To SQL Server, TIMESTAMP is a row's version number.
    spellings = ((" TIMESTAMP", " DATETIME2"),)

    def __init__(self, url):
        self.server, self.database = parse_url(url), f"test_{os.urandom(6).hex()}"
        self.on_server(
            f"CREATE DATABASE {self.database}",
            f"ALTER DATABASE {self.database} SET READ_COMMITTED_SNAPSHOT ON",
            f"ALTER DATABASE {self.database} SET ALLOW_SNAPSHOT_ISOLATION ON",
        )
        self.connection = {
            "name": "warehouse",
            "type": "mssql",
            "url": re.sub(r"(?i)(;database(name)?=)[^;]*", rf"\1{self.database}", self.server.without_password),
            "username": self.server.user,
            "password": self.server.password,
        }

    @classmethod
    def at(cls, url):
        """A JDBC string with the user and password of one who may create databases."""
        return cls(url)

    def connect(self, database=None):
        return mssql_python.connect(
            autocommit=True,
            Server=f"tcp:{self.server.host},{self.server.port}",
            Database=database or self.database,
            UID=self.server.user,
            PWD=self.server.password,
            Encrypt=self.server.encrypt,
            TrustServerCertificate=self.server.trust,
        )

    def on_server(self, *statements):
        with closing(self.connect(self.server.database)) as connection:
            for statement in statements:
                cursor = connection.cursor().execute(statement)
                while cursor.nextset():
                    pass

    def quote(self, name):
        return "[" + name.replace("]", "]]") + "]"

    def tables(self):
        return self.column("name", "sys.tables WHERE schema_id = SCHEMA_ID()")

    def indexes(self, table="readings"):
        found = self.sql(
            "SELECT index_id, COL_NAME(object_id, column_id) FROM sys.index_columns "
            f"WHERE object_id = OBJECT_ID('{table}') AND key_ordinal > 0 ORDER BY key_ordinal"
        )
        return sorted(tuple(name for each, name in found if each == index) for index in dict(found))

    def comment(self, column, table="readings"):
        where = f"major_id = OBJECT_ID('{table}') AND COL_NAME(major_id, minor_id) = '{column}'"
        return self.column("CONVERT(nvarchar(4000), value)", f"sys.extended_properties WHERE {where}")[0]

    def lock(self, connection, table="readings"):
        connection.cursor().execute("BEGIN TRANSACTION")
        connection.cursor().execute(f"SELECT COUNT(*) FROM {table} WITH (TABLOCKX, HOLDLOCK)").fetchall()

    def readers(self):
        return {"UUID": lambda value: UUID(str(value)), "JSON": json.loads}

    def remove(self):
        self.on_server(
            f"ALTER DATABASE {self.database} SET SINGLE_USER WITH ROLLBACK IMMEDIATE", f"DROP DATABASE {self.database}"
        )

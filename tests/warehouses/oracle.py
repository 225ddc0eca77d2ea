import json
import secrets
from contextlib import closing, suppress
from datetime import UTC, datetime, time
from urllib.parse import unquote, urlsplit
from uuid import UUID

import oracledb

from connections.connectors.sql.oracle.names import stored, written
from connections.connectors.sql.oracle.reading import exactly
from tests.harness import wait_until
from tests.warehouses import Warehouse

GRANTS = "CREATE SESSION, CREATE TABLE, CREATE VIEW, CREATE PROCEDURE, CREATE TRIGGER, UNLIMITED TABLESPACE"


class OracleWarehouse(Warehouse):
    """A user of its own, made by the one in the URL: oracle://system:password@host:1521/service."""

    lacks = frozenset({"quotes in names", "plain dates", "empty text"})
    spellings = (("BIGINT", "NUMBER(19)"), ("VARCHAR(", "VARCHAR2("))

    def __init__(self, place, administrator):
        self.place, self.administrator = place, administrator
        self.user, self.password = f"T_{secrets.token_hex(6).upper()}", f"p{secrets.token_hex(8)}"
        self.connection = {
            "name": "warehouse",
            "type": "oracle",
            "url": f"jdbc:oracle:thin:@//{place}",
            "username": self.user,
            "password": self.password,
        }
        self.create()

    @classmethod
    def at(cls, url):
        parts = urlsplit(url)
        place = f"{parts.hostname}:{parts.port or 1521}{parts.path}"
        return cls(place, {"user": parts.username, "password": unquote(parts.password)})

    def create(self):
        self.administer(f'CREATE USER {self.user} IDENTIFIED BY "{self.password}"')
        self.administer(f"GRANT {GRANTS} TO {self.user}")

    def administer(self, statement):
        with closing(oracledb.connect(self.place, disable_oob=True, **self.administrator)) as connection:
            cursor = connection.cursor()
            cursor.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def connect(self):
        connection = oracledb.connect(self.place, user=self.user, password=self.password, disable_oob=True)
        connection.autocommit, connection.outputtypehandler, connection.call_timeout = True, exactly, 20_000
        return connection

    def quote(self, name):
        return super().quote(stored(name))

    def tables(self):
        return list(map(written, self.column("table_name", "user_tables")))

    def indexes(self, table="readings"):
        # A column with a time zone is indexed through a hidden one, whose default names it.
        where = f"table_name = '{stored(table)}'"
        hidden = dict(
            self.sql(f"SELECT column_name, data_default FROM user_tab_cols WHERE {where} AND user_generated = 'NO'")
        )
        indexes = {}
        for index, name in self.sql(
            f"SELECT index_name, column_name FROM user_ind_columns WHERE {where} ORDER BY column_position"
        ):
            indexes.setdefault(index, []).append(written(hidden[name].split('"')[1] if name in hidden else name))
        return sorted(map(tuple, indexes.values()))

    def comment(self, column, table="readings"):
        where = f"table_name = '{stored(table)}' AND column_name = '{stored(column)}'"
        return self.column("comments", f"user_col_comments WHERE {where}")[0]

    def lock(self, connection, table="readings"):
        connection.autocommit = False
        connection.cursor().execute(f"LOCK TABLE {table} IN EXCLUSIVE MODE")

    def readers(self):
        return {
            "BOOLEAN": bool,
            "DATE": datetime.date,
            "TIME": time.fromisoformat,
            "TIMESTAMP": lambda wall: wall.replace(tzinfo=UTC),
            "UUID": UUID,
            "JSON": json.loads,
        }

    def remove(self):
        sessions = f"SELECT sid || ',' || serial# FROM v$session WHERE username = '{self.user}'"
        for (session,) in self.administer(sessions):
            with suppress(oracledb.DatabaseError):  # it has just ended, or is marked to
                self.administer(f"ALTER SYSTEM KILL SESSION '{session}' IMMEDIATE")
        wait_until(lambda: not self.administer(sessions))
        self.administer(f"DROP USER {self.user} CASCADE")

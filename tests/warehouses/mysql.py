import json
from contextlib import suppress
from datetime import UTC, datetime
from urllib.parse import unquote, urlsplit
from uuid import UUID

import MySQLdb

from tests.servers import MySQL
from tests.warehouses import Warehouse


class MySqlWarehouse(Warehouse):
    lacks = frozenset({"deferred constraints"})

    def __init__(self, server):
        self.server = server
        self.database = server.create_database()
        self.connection = {
            "name": "warehouse",
            "type": "mysql",
            "url": f"jdbc:mysql://{server.host}:{server.port}/{self.database}",
            "username": server.user,
            "password": server.password,
        }
        if self.sql("SELECT VERSION()")[0][0].startswith("5."):
            self.lacks |= {"check constraints"}

    @classmethod
    def at(cls, url):
        parts = urlsplit(url)
        return cls(MySQL(parts.hostname, parts.port or 3306, parts.username, unquote(parts.password)))

    def connect(self):
        return self.server.connect(self.database, init_command="SET time_zone = '+00:00', lock_wait_timeout = 20")

    def quote(self, name):
        return "`" + name.replace("`", "``") + "`"

    def tables(self):
        return self.column("table_name", "information_schema.tables WHERE table_schema = DATABASE()")

    def indexes(self, table="readings"):
        where = f"table_schema = DATABASE() AND table_name = '{table}' GROUP BY index_name"
        found = self.column(
            "GROUP_CONCAT(column_name ORDER BY seq_in_index)", f"information_schema.statistics WHERE {where}"
        )
        return sorted(tuple(names.split(",")) for names in found)

    def comment(self, column, table="readings"):
        where = f"table_schema = DATABASE() AND table_name = '{table}' AND column_name = '{column}'"
        return self.column("column_comment", f"information_schema.columns WHERE {where}")[0]

    def lock(self, connection, table="readings"):
        connection.query(f"LOCK TABLES {table} WRITE")

    def readers(self):
        return {
            "BOOLEAN": bool,
            "TIME": lambda since_midnight: (datetime.min + since_midnight).time(),
            "TIMESTAMP": lambda wall: wall.replace(tzinfo=UTC),
            "UUID": UUID,
            "JSON": json.loads,
        }

    def as_instant(self, column):
        return f"CONCAT({column}, 'Z') AS {column}"

    def sessions(self, condition="true"):
        where = f"db = '{self.database}' AND id <> CONNECTION_ID() AND {condition}"
        return self.column("id", f"information_schema.processlist WHERE {where}")

    def remove(self):
        for session in self.sessions():
            with suppress(MySQLdb.OperationalError):  # it has just ended
                self.sql(f"KILL {session}")
        self.sql(f"DROP DATABASE {self.database}")

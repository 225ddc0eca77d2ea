from urllib.parse import unquote, urlsplit

import psycopg

from tests.servers import PostgreSQL
from tests.warehouses import Warehouse


class PostgresWarehouse(Warehouse):
    def __init__(self, server):
        self.server = server
        self.database = server.create_database()
        self.connection = {
            "name": "warehouse",
            "type": "postgresql",
            "url": f"jdbc:postgresql://{server.host}:{server.port}/{self.database}",
            "username": server.user,
            "password": server.password,
        }

    @classmethod
    def at(cls, url):
        parts = urlsplit(url)
        return cls(PostgreSQL(parts.hostname, parts.port or 5432, parts.username, unquote(parts.password)))

    def connect(self):
        options = "-c timezone=UTC -c statement_timeout=20s"
        return psycopg.connect(self.server.url(self.database), autocommit=True, options=options)

    def tables(self):
        return self.column("tablename", "pg_tables WHERE schemaname = 'public'")

    def indexes(self, table="readings"):
        definitions = self.column("indexdef", f"pg_indexes WHERE tablename = '{table}'")
        return sorted(tuple(text[text.index("(") + 1 : -1].split(", ")) for text in definitions)

    def comment(self, column, table="readings"):
        where = f"pg_attribute WHERE attrelid = '{table}'::regclass AND attname = '{column}'"
        return self.column("col_description(attrelid, attnum)", where)[0]

    def lock(self, connection, table="readings"):
        connection.execute(f"BEGIN; LOCK TABLE {table}")

    def loads_under_way(self, condition="true"):
        return self.column(
            "pid",
            "pg_stat_activity WHERE datname = current_database() "
            f"AND application_name LIKE 'etlportal %' AND {condition}",
        )

    def remove(self):
        with psycopg.connect(self.server.url("postgres"), autocommit=True) as connection:
            connection.execute(
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s", [self.database]
            )
            connection.execute(f"DROP DATABASE {self.database}")

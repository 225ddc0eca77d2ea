"""A table as it stands, from the point of view of one load, and the safeguards that need no more than that."""

from dataclasses import dataclass
from functools import cached_property

from connections.connectors.base.errors import Safeguard
from connections.connectors.base.names import TableName
from connections.connectors.base.ownership import Holding
from connections.connectors.base.target import Load
from connections.connectors.sql.database import Database
from connections.connectors.sql.ledger import Entry, Ledger
from connections.connectors.sql.stored import StoredTable


@dataclass(frozen=True)
class Rows:
    """Some rows of the table, or all."""

    condition: str = "1 = 1"
    values: tuple[str, ...] = ()


class TableState(Holding[Entry]):
    def __init__(self, database: Database, ledger: Ledger, load: Load, table: TableName) -> None:
        self.database = database
        self.table = table
        self.stored = database.describe(table)
        self._ledger = ledger
        recorded = ledger.entry()
        if recorded.pending and recorded.pending[1].is_about(self.stored):
            recorded = recorded.pending[1]
        super().__init__(load, str(table), self.stored is not None, recorded)

    def has(self, rows: Rows) -> bool:
        if self.stored is None:
            return False
        sql = f"SELECT CASE WHEN EXISTS (SELECT 1 FROM {{table}} WHERE {rows.condition}) THEN 1 ELSE 0 END{{end}}"
        pieces = {"table": self.database.own_rows(self.table), "end": self.database.from_nothing}
        return bool(self.database.query(sql, *rows.values, **pieces)[0][0])

    def count(self, rows: Rows) -> int:
        sql = f"SELECT COUNT(*) FROM {{table}} WHERE {rows.condition}"
        return int(self.database.query(sql, *rows.values, table=self.database.own_rows(self.table))[0][0])

    @cached_property
    def has_rows(self) -> bool:
        return self.has(Rows())

    def identity(self, stored: StoredTable) -> str:
        """Holds the ledger's identity too, because restoring a dump gives every table a new one."""
        return f"{self.database.identity(self._ledger.tables) or ''}/{stored.identity}"

    @cached_property
    def _is_as_recorded(self) -> bool:
        assert self.stored is not None
        then, now = self._recorded.identity.split("/"), self.identity(self.stored).split("/")
        return then == now or then[0] != now[0]

    def check_no_cascade(self) -> None:
        if self.stored and self.stored.cascades_into:
            raise Safeguard(
                f'Deleting rows of "{self.table}" would cascade into {", ".join(self.stored.cascades_into)}, '
                "through a foreign key with ON DELETE CASCADE, SET NULL or SET DEFAULT. Remove that clause, "
                "or use the action KEEP or MERGE."
            )

    def check_droppable(self) -> None:
        if self.stored and self.stored.needed_by:
            raise Safeguard(
                f'The table "{self.table}" cannot be dropped, because {", ".join(self.stored.needed_by)} '
                "depends on it. The action TRUNCATE replaces its rows and keeps views and keys."
            )
        if self.has_rows:
            self.check_no_cascade()

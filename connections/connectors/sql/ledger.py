"""etlportal's two tables in a target: who loads each table, and the receipts of loads."""

from contextlib import suppress

import msgspec

from connections.connectors.base.errors import StepError
from connections.connectors.base.names import RESERVED_PREFIX, TableName
from connections.connectors.base.target import Counts, Load
from connections.connectors.base.types import ColumnType, Kind
from connections.connectors.sql.database import Database, RowsRefused

FOREIGN_ROWS = ""


class Entry(msgspec.Struct):
    """What is known of one table since it was last emptied.

    `marked` lists the origins whose rows name them in the origin column, and `unmarked` those whose rows
    do not, with `FOREIGN_ROWS` standing for rows that were adopted.
    """

    project: str = ""
    identity: str = ""
    execution: str = ""
    marked: set[str] = set()
    unmarked: set[str] = set()


class Ledger:
    def __init__(self, database: Database, load: Load, table: TableName, work_schema: str | None) -> None:
        self._database = database
        self._load = load
        self._key = database.fold(database.qualify(table))
        schema = work_schema or table.schema
        self.tables = TableName(schema, f"{RESERVED_PREFIX}tables")
        self._receipts = TableName(schema, f"{RESERVED_PREFIX}receipts")
        self._names = {"tables": database.qualify(self.tables), "receipts": database.qualify(self._receipts)}

    def set_up(self) -> None:
        """Outside any transaction, so that the row to lock is there for everybody."""
        text = self._database.type_sql(ColumnType(Kind.STRING))
        instant = self._database.type_sql(ColumnType(Kind.TIMESTAMP))
        self._database.create_missing(self.tables, f"table_name VARCHAR(400) PRIMARY KEY, entry {text} NOT NULL")
        self._database.create_missing(
            self._receipts,
            "load_id VARCHAR(36) PRIMARY KEY, outcome VARCHAR(20) NOT NULL, project VARCHAR(36) NOT NULL, "
            f"table_name VARCHAR(400) NOT NULL, origin {text} NOT NULL, counts {text} NOT NULL, "
            f"written_at {instant} DEFAULT CURRENT_TIMESTAMP NOT NULL",
        )
        if not self._stored_entry():
            with suppress(RowsRefused):  # another load has just added it
                self._database.execute("INSERT INTO {tables} VALUES ({}, {})", self._key, "{}", **self._names)

    def lock(self) -> None:
        """Waits for the transaction of any other load of this table."""
        sql = "UPDATE {tables} SET entry = entry WHERE table_name = {}"
        if self._database.execute(sql, self._key, **self._names) != 1:
            raise StepError(f"The row for this table was removed from {self.tables}. Run the step again.")

    def entry(self) -> Entry:
        stored = self._database.exists(self.tables) and self._stored_entry()
        return msgspec.json.decode(stored[0][0], type=Entry) if stored else Entry()

    def _stored_entry(self) -> list[tuple]:
        return self._database.query("SELECT entry FROM {tables} WHERE table_name = {}", self._key, **self._names)

    def save(self, entry: Entry) -> None:
        text = msgspec.json.encode(entry, order="deterministic").decode()
        self._database.execute("UPDATE {tables} SET entry = {} WHERE table_name = {}", text, self._key, **self._names)

    def add_receipt(self, counts: Counts | None) -> bool:
        """With no counts it marks the load as abandoned. False if the load has a receipt already.

        The unique key makes this wait for a commit that is under way, so one of the two always decides.
        """
        try:
            self._database.execute(
                "INSERT INTO {receipts} (load_id, outcome, project, table_name, origin, counts) "
                "VALUES ({}, {}, {}, {}, {}, {})",
                self._load.id,
                "abandoned" if counts is None else "committed",
                self._load.project,
                self._key,
                self._load.origin,
                msgspec.json.encode(counts).decode(),
                **self._names,
            )
        except RowsRefused:
            return False
        return True

    def committed_counts(self) -> Counts | None:
        sql = "SELECT counts FROM {receipts} WHERE load_id = {}"
        [(stored,)] = self._database.query(sql, self._load.id, **self._names)
        return msgspec.json.decode(stored, type=Counts | None)

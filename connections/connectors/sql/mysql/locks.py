"""Named locks. They stand in for a session's name, which others cannot see, and keep a table's loads apart."""

import hashlib
from contextlib import suppress

from connections.connectors.base.errors import StepError, TransientError
from connections.connectors.base.names import TableName
from connections.connectors.sql.database import Database

A_YEAR = 31_536_000
_SESSIONS_OF_A_LOAD = 4


def name_session(database: Database) -> None:
    any(_take(database, name, 0) for name in _session_names(database))


def end_sessions(database: Database, but: int) -> None:
    """All of the same name."""
    for name in _session_names(database):
        with suppress(StepError):  # it has just ended
            [(number,)] = database.query("SELECT IS_USED_LOCK({})", name)
            if number not in (None, but):
                database.execute(f"KILL {number:d}")


def lock_table(database: Database, table: TableName) -> None:
    """The ledger's row does not serve where two connections keep their ledgers in different schemas."""
    _take(database, f"etlportal {hashlib.sha1(database.table_key(table).encode()).hexdigest()}", A_YEAR)


def _session_names(database: Database) -> list[str]:
    return [f"{database.session_name} {number}" for number in range(_SESSIONS_OF_A_LOAD)]


def _take(database: Database, name: str, seconds: int) -> bool:
    try:
        return database.query("SELECT GET_LOCK({}, {})", name, seconds) == [(1,)]
    except TransientError:
        raise
    except StepError:  # a Galera cluster has none
        return False

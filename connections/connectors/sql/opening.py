from pathlib import Path
from typing import cast

from connections.connectors.base.control import Control
from connections.connectors.registry import kind_named
from connections.connectors.sql.database import Database
from connections.connectors.sql.options import SqlConnection
from connections.connectors.sql.target import SqlTarget


def open_database(
    connection: SqlConnection, folder: Path, control: Control, session_name: str, writing: bool
) -> Database:
    target = cast(type[SqlTarget], kind_named(connection.type).target_class)
    return target.database_class(connection, folder, control, session_name, writing)

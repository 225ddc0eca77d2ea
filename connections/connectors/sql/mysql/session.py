"""The driver's connection, used so that a stop ends any wait and each error is in our own words."""

import os
import socket
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress

import MySQLdb

from connections.connectors.base.control import Control, stoppable
from connections.connectors.base.errors import StepError
from connections.connectors.sql.mysql.connecting import connect
from connections.connectors.sql.mysql.errors import statement_error
from connections.connectors.sql.mysql.options import MySqlConnection


class Session:
    """Whatever makes its `driver` wait belongs inside `statement`. The server knows it by its `number`."""

    def __init__(self, connection: MySqlConnection, control: Control, who: str) -> None:
        self.who, self._connection, self._control = who, connection, control
        self._is_busy = self._is_cancelled = False
        self.driver = stoppable(lambda: connect(connection, who), control)
        # A copy of its own, so that a late cancel cannot hit whatever has got the driver's number since.
        self._socket = socket.socket(fileno=os.dup(self.driver.fileno()))
        self.number = self.driver.thread_id()

    def close(self) -> None:
        self._socket.close()
        with suppress(MySQLdb.Error):
            self.driver.close()

    def cancel(self) -> None:
        was_cancelled, self._is_cancelled = self._is_cancelled, True
        # A server that is frozen or cut off would never answer the KILL.
        was_busy = self._is_busy
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        if was_busy and not was_cancelled:
            with suppress(StepError, MySQLdb.Error), closing(connect(self._connection, self.who, seconds=1)) as other:
                other.query(f"KILL {self.number}")

    @contextmanager
    def statement(self, columns: Sequence[str] = ()) -> Iterator[None]:
        with self._control.interruptible(self.cancel):
            self._is_busy = True
            try:
                yield
            except MySQLdb.Error as error:
                raise statement_error(error.args[0], str(error.args[-1]), self.who, columns) from None
            except UnicodeDecodeError:
                raise StepError(f"{self.who} sent text that is not valid UTF-8.") from None
            finally:
                self._is_busy = False

    def run(self, sql: bytes, columns: Sequence[str] = ()) -> tuple[list[tuple], int]:
        """Its rows, and how many it has matched. An error may name one of the `columns`."""
        with self.statement(columns):
            self.driver.query(sql)
            result = self.driver.store_result()
            return list(result.fetch_row(0)) if result else [], self.driver.affected_rows()

    def run_regardless(self, sql: str) -> bool:
        """Even after a stop, and raising nothing. True if the server has warned."""
        with suppress(MySQLdb.Error):
            self.driver.query(sql)
            return bool(self.driver.warning_count())
        return False

    def stream(self, sql: str, size: int) -> Iterator[list[tuple]]:
        with self.statement():
            self.driver.query(sql.encode())
            result = self.driver.use_result()
            try:
                while some := result.fetch_row(size):
                    yield list(some)
            except GeneratorExit:
                self.cancel()  # or the driver would read the rest
                raise

    def warnings(self) -> list[tuple[int, str]]:
        """Of the last statement."""
        listed = self.run(b"SHOW WARNINGS")[0] if self.driver.warning_count() else []
        return [(number, text) for _, number, text in listed]

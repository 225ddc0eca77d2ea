"""Proves that a search was read to its end, which HAPI's answers cannot: a failure looks just like the end.

One count would not prove it either, as a resource that is created during the read can make up for one that is
lost. So resources are split at a moment, and counted before they are read. The older ones can only become fewer,
so if as many different ones arrive as were counted, all of them have. The newer ones matter where the server's
clock is ahead of ours, and at least as many must arrive as were counted.
"""

from dataclasses import replace
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.compute as pc

from connections.connectors.base.errors import StepError, TransientError
from connections.connectors.base.source import Values
from connections.connectors.fhir.hfql.syntax import Column, SearchMatch, Statement
from connections.connectors.fhir.hfql.wire import HfqlServer
from connections.connectors.fhir.hfql.writing import write


def count(server: HfqlServer, statement: Statement, values: Values, *more: SearchMatch) -> int:
    """It also reports the failures that end a search in silence."""
    counting = replace(statement, columns=(Column("count(*)"),), where=(*more, *statement.where), order_by=())
    page = server.first_page(write(counting, values), 1)
    # Where nothing matches there is no row.
    counted = page.column("*")[0].as_py() if len(page) else "0"
    if not (counted or "").isdecimal():
        raise StepError(f"{server.name} gave a count that is not a number.")
    return int(counted)


class Tally:
    """With `allow_updates`, a resource with a newer time may stand in for an older one that did not arrive."""

    def __init__(self, server: HfqlServer, statement: Statement, values: Values, allow_updates: bool) -> None:
        self._server = server
        self._allow_updates = allow_updates
        moment = datetime.now(UTC).isoformat(timespec="milliseconds")
        self._moment = pa.scalar(datetime.fromisoformat(moment), pa.timestamp("ns", "UTC"))
        self._older_counted, self._newer_counted = (
            count(server, statement, values, SearchMatch("_lastUpdated", (f"'{prefix}{moment}'",)))
            for prefix in ("le", "gt")
        )
        self._older = self._newer = 0

    def add(self, times: pa.Array) -> None:
        """`times` says when each resource that arrived was last updated."""
        try:
            are_older = pc.less_equal(times.cast(self._moment.type), self._moment)
        except pa.ArrowInvalid:
            are_older = None
        if are_older is None or are_older.null_count:
            raise StepError(f"{self._server.name} gave a resource with no usable meta.lastUpdated.")
        self._older += are_older.true_count
        self._newer += are_older.false_count

    def check(self) -> None:
        missing, spare = self._older_counted - self._older, self._newer - self._newer_counted
        if spare >= 0 and 0 <= missing <= (spare if self._allow_updates else 0):
            return
        counted = self._older_counted + self._newer_counted
        arrived = self._older + min(self._newer, self._newer_counted)
        raise TransientError(
            f"{self._server.name} counted {counted:,} resources, and then gave {arrived:,} of them unchanged. "
            "Its search ended early or expired, or resources changed before they were read. "
            "Run the step again. For a server that is never quiet, see the connection's hfql_check."
        )

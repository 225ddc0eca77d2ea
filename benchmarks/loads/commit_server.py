"""The page server with a history: each day corrects another hundredth of the compositions.

It answers by index, as a real server would, and counts the rows that it sends. It knows only the tools' own queries.
"""

import json
import re
import sys
from bisect import bisect_left
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path
from typing import Any

from .page_server import UID_POSITION, UUID_LENGTH, Handler, Rows, serve

START = datetime(2025, 1, 1, tzinfo=UTC)
COMMITTED = "v/commit_audit/time_committed"


def is_corrected(composition: int, day: int) -> bool:
    return 1 <= composition % 100 <= day


class History:
    def __init__(self, rows: Rows) -> None:
        self.rows, self.day, self.sent = rows, 0, {"requests": 0, "listed": 0, "rows": 0}
        uids = list(map(rows.uid, range(len(rows.offsets) - 1)))
        self._starts = [n for n, uid in enumerate(uids) if not n or uid != uids[n - 1]] + [len(uids)]
        self._uids = [uids[n] for n in self._starts[:-1]]
        self._numbers = {uid: n for n, uid in enumerate(self._uids)}
        self._chosen = cache(self._choose)

    def _committed(self, number: int) -> datetime:
        if is_corrected(number, self.day):
            return START + timedelta(days=number % 100, seconds=number // 100)
        return START - timedelta(seconds=len(self._uids) - number)

    def begin_day(self, day: int) -> None:
        self.day = day
        self._by_time = sorted(range(len(self._uids)), key=self._committed)

    def _choose(self, where: str, day: int, lists: bool) -> list[tuple[int, int]]:
        """Compositions with their rows, in the order of the uid."""
        numbers: Sequence[int] = range(len(self._uids))
        if listed := re.search(r"MATCHES \{(.*?)\}", where):
            numbers = sorted(self._numbers[uid.strip(" '")] for uid in listed[1].split(","))
        elif since := re.search(f"{COMMITTED} >= '(.*?)'", where):
            first = bisect_left(self._by_time, datetime.fromisoformat(since[1]), key=self._committed)
            numbers = sorted(self._by_time[first:])
        return [(n, row) for n in numbers for row in range(self._starts[n], self._starts[n + 1])[: lists or None]]

    def answer(self, request: dict[str, Any]) -> bytes:
        query, bounds = request["q"], request.get("query_parameters") or {}
        lists, is_timed = "OBSERVATION" not in query, f"{COMMITTED}/value" in query
        if f"ORDER BY {COMMITTED} DESC" in query:
            found = [(self._by_time[-1], self._starts[self._by_time[-1]])]
        else:
            condition = re.search(rf"MATCHES \{{.*?\}}|{COMMITTED} >= '.*?'", query)
            found = self._chosen(condition[0] if condition else "", self.day * bool(condition), lists)
        low, high = (
            bisect_left(found, bounds[name], key=lambda each: self._uids[each[0]]) if name in bounds else None
            for name in ("etl_from", "etl_to")
        )
        places = range(len(found))[low:high][:: -1 if query.endswith(" DESC") else 1]
        rows = [self._row(*found[n], lists, is_timed) for n in places[request["offset"] :][: request["fetch"]]]
        self.sent["requests"] += 1
        self.sent["listed" if lists else "rows"] += len(rows)
        paths = [each.split(" AS ")[0] for each in query[len("SELECT ") : query.index(" FROM ")].split(", ")]
        columns = json.dumps([{"name": f"#{n}", "path": path} for n, path in enumerate(paths)])
        return b'{"columns":%b,"rows":[%b]}' % (columns.encode(), b",".join(rows))

    def _row(self, composition: int, number: int, lists: bool, is_timed: bool) -> bytes:
        row = self.rows.json[self.rows.span(number, number)]
        if is_corrected(composition, self.day):
            row = row.replace(b'::1"', b'::2"', 1)
        time = b'"%b"' % self._committed(composition).isoformat().encode() if is_timed else b""
        if lists:
            return b"[%b,%b]" % (
                row[UID_POSITION - 1 : row.index(b",", UID_POSITION)],
                time or row[1 : UUID_LENGTH + 3],
            )
        return b"%b,%b]" % (row[:-1], time) if is_timed else row


class WithHistory(Handler):
    history: History

    def do_POST(self) -> None:
        """`/day` sets the day, and answers with what was sent since the last time."""
        history, request = self.history, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path == "/day":
            body, history.sent = json.dumps(history.sent).encode(), dict.fromkeys(history.sent, 0)
            history.begin_day(request)
        else:
            body = history.answer(request)
        self.send_json(body)


if __name__ == "__main__":
    WithHistory.history = History(Rows(*map(Path, sys.argv[1:])))
    serve(WithHistory)

"""A server's time, as the Date header of its answers tells it."""

import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime


class ServerClock:
    """The header has whole seconds and is written before it is heard, so this is never ahead of the server."""

    def __init__(self) -> None:
        self._first: tuple[datetime, float] | None = None
        self.has_heard = False

    def hear(self, date: str) -> None:
        if self._first is None:
            with suppress(ValueError, OverflowError):
                told = parsedate_to_datetime(date)
                if 1970 <= told.year < 9999:
                    self._first = told.replace(tzinfo=told.tzinfo or UTC).astimezone(UTC), time.monotonic()
        self.has_heard = True

    def now(self) -> datetime:
        if self._first is None:
            return datetime.now(UTC)
        told, heard_at = self._first
        return told + timedelta(seconds=time.monotonic() - heard_at)

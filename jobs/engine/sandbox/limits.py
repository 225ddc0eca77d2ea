from dataclasses import dataclass

# A batch has at most 50,000 rows, and an ordinary expression takes milliseconds for it.
SECONDS_FOR_A_BATCH = 60
SECONDS_FOR_A_CHECK = 5
MOST_REPLY_BYTES = 256 * 2**20


@dataclass(frozen=True)
class Limits:
    """`memory_mb` is what DuckDB fills before it spills. `seconds` is for one transform that needs all rows."""

    memory_mb: int = 300
    seconds: int = 1800
    spill_gb: int = 50

    @property
    def process_bytes(self) -> int:
        """DuckDB does not count everything, so the operating system has the last word."""
        return (2 * self.memory_mb + 500) * 2**20

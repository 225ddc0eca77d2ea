from pathlib import Path

# Generated data and the peers' environment. It is safe to delete.
WORK = Path(__file__).parent / ".work"


class BenchmarkFailed(Exception):
    """A tool failed or loaded the wrong table, so its time means nothing."""

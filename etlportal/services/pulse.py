"""When the Celery worker's loop last turned. The supervisor loads it before it forks, so the keeper sees it too."""

import multiprocessing
import time

_SILENCE_SECONDS = 10
_last = multiprocessing.RawValue("d", -_SILENCE_SECONDS)


def give() -> None:
    _last.value = time.monotonic()


def is_felt_within(seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not (is_felt := time.monotonic() - _last.value < _SILENCE_SECONDS) and time.monotonic() < deadline:
        time.sleep(0.05)
    return bool(is_felt)

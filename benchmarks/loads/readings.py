"""Seeded, made-up blood pressure readings."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta, timezone
from random import Random
from typing import NamedTuple, TypeVar
from uuid import UUID

T = TypeVar("T")

SEED = 1
NULL_SHARE = 0.02
ROWS_PER_PATIENT = 25
FIRST_INSTANT = datetime(2020, 1, 1, tzinfo=UTC)
SPAN_MICROSECONDS = timedelta(days=5 * 365) // timedelta(microseconds=1)
ZONES = [timezone(timedelta(hours=hours)) for hours in (0, 1, 1, 2, 2, -5, 5.5)]
ROLES = ["Nurse", "Ward nurse", "Physician", "General practitioner", "Paramedic", "Patient"]
POSITION_CODES = {"Standing": "at1000", "Sitting": "at1001", "Reclining": "at1002", "Lying": "at1003"}
COMMENTS = [
    "Routine check",
    "Repeated after five minutes of rest",
    "Large cuff, left arm",
    'Patient feels "dizzy" on standing',
    "Before morning medication;\nrecheck at noon",
    "Bolečine v prsih, izmerjeno ležeče",
]


class Reading(NamedTuple):
    """One row as it must arrive in the table."""

    ehr_id: UUID
    composition_id: str
    start_time: datetime
    composer_role: str
    systolic: float | None
    body_position: str | None
    saturation: float | None
    pain_score: int
    irregular: bool
    comment: str | None


def readings(rows: int) -> Iterator[Reading]:
    """Exactly `rows` readings, one to four a composition, in the order of the composition's uid."""
    random = Random(SEED)
    positions = list(POSITION_CODES)

    def uuid() -> UUID:
        return UUID(int=random.getrandbits(128), version=4)

    def sometimes_null(value: T) -> T | None:
        return None if random.random() < NULL_SHARE else value

    sizes = []
    remaining = rows
    while remaining:
        sizes.append(min(remaining, random.randint(1, 4)))
        remaining -= sizes[-1]
    patients = [uuid() for _ in range(rows // ROWS_PER_PATIENT + 1)]

    for uid, size in zip(sorted(str(uuid()) for _ in sizes), sizes, strict=True):
        microseconds = random.randrange(SPAN_MICROSECONDS)
        # Some applications record milliseconds, others microseconds.
        microseconds -= microseconds % random.choice((1, 1000))
        start_time = (FIRST_INSTANT + timedelta(microseconds=microseconds)).astimezone(random.choice(ZONES))
        patient, role = random.choice(patients), random.choice(ROLES)
        for _ in range(size):
            yield Reading(
                ehr_id=patient,
                composition_id=f"{uid}::cdr.example.org::1",
                start_time=start_time,
                composer_role=role,
                systolic=sometimes_null(round(random.gauss(128, 17), 1)),
                body_position=sometimes_null(random.choice(positions)),
                saturation=sometimes_null(round(random.uniform(88, 100), 1)),
                pain_score=random.randint(0, 10),
                irregular=random.random() < 0.1,
                comment=sometimes_null(f"{random.choice(COMMENTS)} (bed {random.randint(1, 400)})"),
            )

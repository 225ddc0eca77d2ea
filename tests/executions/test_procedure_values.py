"""A value reaches a procedure and comes back as it was, or the call is refused."""

from tests.executions.procedures import call, given, on_both

REFUSED = object()
LONG = "č😀\\'" * 400
CASES = [
    ("int", 1.5, REFUSED),
    ("int", "1.5", REFUSED),
    ("int", 4.0, 4),
    ("int", None, None),
    ("bigint", 2**62 + 1, 2**62 + 1),
    ("decimal(30,10)", "12345678901234567890.1234567891", "12345678901234567890.1234567891"),
    ("boolean", "true", True),
    ("float", 0.1, 0.1),
    ("text", LONG, LONG),
    ("text", "2024-01-01T10:00:00Z", "2024-01-01T10:00:00Z"),
    ("date", "2024-01-01T23:30:00Z", "2024-01-02"),
]
ON_POSTGRESQL = [
    ("timestamp", "2024-01-01T10:00:00.5Z", "2024-01-01T11:00:00.500000"),
    ("timestamptz", "2024-07-01T10:00:00Z", "2024-07-01T12:00:00+02:00"),
    ("bytea", "AP8=", "AP8="),
]
ON_MARIADB = [
    ("datetime(6)", "2024-01-01T10:00:00.5Z", "2024-01-01T11:00:00.500000"),
    ("datetime", "2024-01-01T10:00:00.5Z", REFUSED),
    ("time", "10:00:00.7", REFUSED),
    ("decimal(5,2)", 1.239, REFUSED),
    ("varchar(3)", "ab   ", REFUSED),
    ("bigint unsigned", 2**64 - 1, 2**64 - 1),
    ("varbinary(9)", "AP8=", "AP8="),
]


@on_both
def test_no_value_changes_on_its_way_in_or_out(portal, database):
    cases = CASES + (ON_POSTGRESQL if database.is_postgres else ON_MARIADB)
    for number, (declared, _, _) in enumerate(cases):
        database.procedure(f"p{number}", f"INOUT v {declared}", v="v")
    steps = [call(f"p{number}", given("v", value)) for number, (_, value, _) in enumerate(cases)]
    portal.define(database, steps=steps, stop_on_failure=False)
    errors = {step["name"]: step["error"] or "" for step in portal.run()["steps"]}
    outputs = {each["step"]: each["outputs"]["v"] for each in portal.details() if "outputs" in each}
    got = [
        REFUSED if "v does not fit its type" in error else outputs.get(name, error) for name, error in errors.items()
    ]
    assert got == [wanted for _, _, wanted in cases]

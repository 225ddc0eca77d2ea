"""The SQL-on-FHIR test suite, each case read over HTTP from a server that holds its file's resources."""

import json

from connections.connectors.base.errors import StepError

# They expect "" from join() of nothing, where FHIRPath gives nothing. Listed in docs/views.md too.
EXCEPTIONS = {("fhirpath", "string join"), ("fhirpath", "string join: default separator")}


def passes(fhir, case):
    try:
        read = fhir.read(case["view"])
    except StepError:
        return case.get("expectError", False)
    if read.rejects or case.get("expectError"):
        return bool(read.rejects and case.get("expectError"))
    rows = [dict(zip(read.names, row, strict=True)) for row in read.rows]
    left = list(case["expect"])
    for row in rows:
        if row not in left:
            return False
        left.remove(row)
    return not left and read.names == case.get("expectColumns", read.names)


def test_the_suite_passes_but_for_the_listed_cases(quick, conformance):
    outcomes = {}
    for path in sorted((conformance / "sql_on_fhir").glob("*.json")):
        suite = json.loads(path.read_text())
        quick.hold(*suite.get("resources", []))
        for number, case in enumerate(suite.get("tests", [])):
            outcomes[path.stem, number, case["title"]] = passes(quick, case)
        for resource_type in {resource["resourceType"] for resource in suite.get("resources", [])}:
            for resource in quick.resources.of_type(resource_type):
                quick.resources.delete(resource_type, resource["id"])
    assert len(outcomes) == 134
    assert {(name, title) for (name, _, title), passed in outcomes.items() if not passed} == EXCEPTIONS

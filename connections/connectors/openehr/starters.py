"""Queries to start from, on archetypes of the international Clinical Knowledge Manager."""

from connections.connectors.base.starters import Starter

_RECORD = ("e/ehr_id/value AS ehr_id", "c/uid/value AS composition_uid")
_OVERVIEW = (
    *_RECORD,
    "c/archetype_details/template_id/value AS template_id",
    "c/name/value AS composition_name",
    "c/context/start_time AS start_time",
    "c/composer/name AS composer_name",
)
_COMPOSITIONS = "FROM EHR e CONTAINS COMPOSITION c"
_ANALYTE = "o/data[at0001]/events[at0002]/data[at0003]/items[openEHR-EHR-CLUSTER.laboratory_test_analyte.v1]"


def _query(columns: tuple[str, ...], *clauses: str) -> str:
    return "\n".join(["SELECT", ",\n".join(f"  {column}" for column in columns), *clauses])


def _observations(archetype: str, *columns: str) -> str:
    return _query((*_RECORD, *columns), _COMPOSITIONS, f"  CONTAINS OBSERVATION o[openEHR-EHR-OBSERVATION.{archetype}]")


STARTERS: list[Starter] = [
    Starter(
        "Compositions",
        "One row for each composition, with its template, time and author.",
        _query(_OVERVIEW, _COMPOSITIONS),
    ),
    Starter(
        "Patients",
        "One row for each EHR, with the patient's id.",
        _query(
            (
                "e/ehr_id/value AS ehr_id",
                "e/ehr_status/subject/external_ref/id/value AS patient_id",
                "e/ehr_status/subject/external_ref/namespace AS patient_id_namespace",
                "e/time_created/value AS time_created",
            ),
            "FROM EHR e",
        ),
    ),
    Starter(
        "Blood pressure",
        "One row for each reading, with the systolic and diastolic pressure. 24-hour averages are left out.",
        _observations(
            "blood_pressure.v2",
            "o/data[at0001]/events[at0006]/time AS measured_at",
            "o/data[at0001]/events[at0006]/data[at0003]/items[at0004]/value AS systolic",
            "o/data[at0001]/events[at0006]/data[at0003]/items[at0005]/value AS diastolic",
        ),
    ),
    Starter(
        "Pulse",
        "One row for each pulse or heart rate. Events of the kind Maximum are left out.",
        _observations(
            "pulse.v2",
            "o/data[at0002]/events[at0003]/time AS measured_at",
            "o/data[at0002]/events[at0003]/data[at0001]/items[at0004]/value AS rate",
        ),
    ),
    Starter(
        "Body weight",
        "One row for each weighing. Events of the kind Birth are left out.",
        _observations(
            "body_weight.v2",
            "o/data[at0002]/events[at0003]/time AS measured_at",
            "o/data[at0002]/events[at0003]/data[at0001]/items[at0004]/value AS weight",
        ),
    ),
    Starter(
        "Laboratory results",
        "One row for each analyte of a test. Analytes inside a panel cluster are left out.",
        _observations(
            "laboratory_test_result.v1",
            "o/data[at0001]/events[at0002]/time AS measured_at",
            "o/data[at0001]/events[at0002]/data[at0003]/items[at0005]/value AS test_name",
            f"{_ANALYTE}/items[at0024]/value AS analyte",
            f"{_ANALYTE}/items[at0001]/value AS result",
        ),
    ),
    Starter(
        "Diagnoses",
        "One row for each problem or diagnosis. The onset may be only a month or a year.",
        _query(
            (
                *_RECORD,
                "d/data[at0001]/items[at0002]/value AS diagnosis",
                "d/data[at0001]/items[at0077]/value AS onset",
            ),
            _COMPOSITIONS,
            "  CONTAINS EVALUATION d[openEHR-EHR-EVALUATION.problem_diagnosis.v1]",
        ),
    ),
    Starter(
        "Compositions in a period",
        "The compositions whose clinical time is from the parameter since up to, but not including, until.",
        _query(_OVERVIEW, _COMPOSITIONS, "WHERE c/context/start_time >= $since AND c/context/start_time < $until"),
    ),
]

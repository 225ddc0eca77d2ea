"""HFQL queries to start from."""

from connections.connectors.base.starters import Starter


def _query(resource: str, *columns: str, where: str = "") -> str:
    selected = ",\n".join(f"  {column}" for column in ("id", *columns))
    return f"SELECT\n{selected}\nFROM {resource}\n{where}".rstrip()


_NAME = ("name[0].family AS family_name", "name[0].given[0] AS given_name")
_IDENTIFIER = ("identifier[0].value AS identifier", "identifier[0].system AS identifier_system")
_PATIENT = (*_IDENTIFIER, *_NAME, "gender", "birthDate AS birth_date")

STARTERS = [
    Starter(
        "Patient details", "One row for each patient, with the first name and identifier.", _query("Patient", *_PATIENT)
    ),
    Starter(
        "Changed patients",
        "The patients whose details have changed since a time.",
        _query("Patient", *_PATIENT, where="WHERE id IN search_match('_lastUpdated', 'ge' + $since)"),
    ),
    Starter("Practitioners", "One row for each practitioner.", _query("Practitioner", *_IDENTIFIER, *_NAME)),
    Starter(
        "Organisations", "One row for each organisation.", _query("Organization", "name", "partOf.reference AS part_of")
    ),
]

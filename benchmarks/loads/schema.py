"""The query and the table that every tool loads."""

from typing import NamedTuple


class Column(NamedTuple):
    name: str
    type: str
    path: str


EVENT = "o/data[at0001]/events[at0006]"
# No path ends in /magnitude: etlportal would ask for its units too, and so read more than its peers.
COLUMNS = [
    Column("ehr_id", "UUID", "e/ehr_id/value"),
    Column("composition_id", "STRING", "c/uid/value"),
    Column("start_time", "TIMESTAMP", "c/context/start_time/value"),
    Column("composer_role", "STRING", "c/composer/name"),
    Column("systolic", "DOUBLE", f"{EVENT}/data[at0003]/items[at0004]/value"),
    Column("body_position", "STRING", f"{EVENT}/state[at0007]/items[at0008]/value"),
    Column("saturation", "DOUBLE", f"{EVENT}/data[at0003]/items[at9001]/value/numerator"),
    Column("pain_score", "INTEGER", f"{EVENT}/data[at0003]/items[at9002]/value/value"),
    Column("irregular", "BOOLEAN", f"{EVENT}/data[at0003]/items[at9003]/value/value"),
    Column("comment", "STRING", f"{EVENT}/data[at0003]/items[at0033]/value/value"),
]
QUERY = (
    f"SELECT {', '.join(f'{column.path} AS {column.name}' for column in COLUMNS)} "
    "FROM EHR e CONTAINS COMPOSITION c CONTAINS OBSERVATION o[openEHR-EHR-OBSERVATION.blood_pressure.v2]"
)

TABLE = "blood_pressure"
POSTGRESQL_TYPES = {
    "UUID": "uuid",
    "STRING": "text",
    "TIMESTAMP": "timestamptz",
    "DOUBLE": "float8",
    "INTEGER": "int8",
    "BOOLEAN": "bool",
}
MARIADB_TYPES = {
    "UUID": "CHAR(36)",
    "STRING": "TEXT",
    "TIMESTAMP": "TIMESTAMP(6) NULL",
    "DOUBLE": "DOUBLE",
    "INTEGER": "BIGINT",
    "BOOLEAN": "BOOLEAN",
}

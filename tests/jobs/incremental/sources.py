"""Each kind of source, holding records that have a name and some numbers. A query selects those from 100 up."""

import os
from datetime import UTC, datetime, timedelta
from uuid import NAMESPACE_URL, uuid5

from etlportal.demo.sample_server.patients import blood_pressure
from tests.harness import FROM_PRESSURES, SYSTOLIC

MORNING = datetime(2024, 5, 1, tzinfo=UTC)
MAPPING = [{"column": "id"}, {"column": "n", "type": "INTEGER"}]


def moment(minute):
    return MORNING + timedelta(minutes=minute)


class Compositions:
    def __init__(self, portal, warehouse):
        self.repository = portal.server.repository
        self.ehr, self._stored = self.repository.add_ehr(), set()
        query = (
            f"SELECT c/name/value AS id, {SYSTOLIC}/magnitude AS n {FROM_PRESSURES} WHERE {SYSTOLIC}/magnitude >= 100"
        )
        self.job = {"query": query, "incremental": {"deletes": "reconcile"}}

    def put(self, id, numbers, minute):
        composition = blood_pressure([(each, 80) for each in numbers]) | {"name": {"value": id}}
        composition["content"] *= bool(numbers)
        uid = str(uuid5(NAMESPACE_URL, id))
        if id in self._stored:
            self.repository.update(uid, composition, at=moment(minute))
        else:
            self.repository.commit(self.ehr, composition, uid, at=moment(minute))
        self._stored.add(id)

    def remove(self, id):
        self.repository.delete(str(uuid5(NAMESPACE_URL, id)))
        self._stored.remove(id)


class Rows:
    """In the target's own database. Its ids differ only in case and trailing spaces, where they can."""

    def __init__(self, portal, warehouse):
        self._warehouse = warehouse
        warehouse.sql("CREATE TABLE results (id VARCHAR(30), n DECIMAL(8,1), changed TIMESTAMP NULL)")
        self._is = "BINARY id" if warehouse.connection["type"] == "mysql" else "id"
        self.job = {
            "source": "warehouse",
            "query": "WITH r AS (SELECT * FROM results) SELECT id, n, changed FROM r ORDER BY n -- the end",
            "mapping": [*MAPPING, {"column": "changed", "type": "TIMESTAMP"}],
            "key": ["id"],
            "incremental": {"cursor": "changed", "deletes": "reconcile"},
        }

    def put(self, id, numbers, minute):
        self.remove(id)
        if rows := ", ".join(f"('{id}', {each}, '{moment(minute):%Y-%m-%d %H:%M:%S}')" for each in numbers):
            self._warehouse.sql(f"INSERT INTO results VALUES {rows}")

    def remove(self, id):
        self._warehouse.sql(f"DELETE FROM results WHERE {self._is} = '{id}'")


class Resources:
    def __init__(self, portal, warehouse):
        self._resources = portal.server.repository.resources
        portal.source = {"name": "cdr", "type": "fhir", "url": portal.server.fhir_url}
        columns = [{"name": "n", "path": "value.ofType(Quantity).value"}]
        select = [{"column": [{"name": "id", "path": "code.text"}]}, {"forEach": "component", "column": columns}]
        view = {"resource": "Observation", "search": {"status": "final"}, "select": select}
        self.job = {"view": view, "incremental": {"deletes": "reconcile"}}

    def put(self, id, numbers, minute):
        parts = [{"code": {"text": "n"}, "valueQuantity": {"value": each}} for each in numbers or [200]]
        resource = {"resourceType": "Observation", "id": id.encode().hex(), "code": {"text": id}, "component": parts}
        self._resources.put(resource | {"status": "final" if numbers else "cancelled"}, at=moment(minute))

    def remove(self, id):
        self._resources.delete("Observation", id.encode().hex())


class Hfql(Resources):
    """A resource has one row."""

    most_rows = 1

    def __init__(self, portal, warehouse):
        super().__init__(portal, warehouse)
        query = "SELECT id: code.text, n: component[0].valueQuantity.value FROM Observation WHERE status = 'final'"
        self.job = {"query": query, "incremental": {"deletes": "reconcile"}}


class Files:
    def __init__(self, portal, warehouse):
        self.folder = portal.folder / "drop"
        self.folder.mkdir()
        (self.folder / "header.csv").write_text("id,n\n")
        portal.source = {"name": "cdr", "type": "folder", "path": str(self.folder)}
        self.job = {"file": {"pattern": "*.csv", "quiet_seconds": 0}, "incremental": {"deletes": "reconcile"}}
        self._puts = 0

    def put(self, id, numbers, minute):
        path = self.folder / f"{id.encode().hex()}.csv"
        path.write_text("".join(["id,n\n", *(f"{id},{each}\n" for each in numbers)]))
        # Ever older, as copies of old files are.
        self._puts += 1
        os.utime(path, (10**9 - self._puts,) * 2)

    def remove(self, id):
        (self.folder / f"{id.encode().hex()}.csv").unlink()

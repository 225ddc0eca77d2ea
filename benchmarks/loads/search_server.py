"""A FHIR search endpoint that costs almost no CPU, with the readings as Observations, and the view of them."""

import json
import os
import sys
from array import array
from contextlib import AbstractContextManager
from http import HTTPStatus
from itertools import accumulate
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

from .dataset import Dataset
from .page_server import FileHandler, Rows, serve, serving
from .readings import Reading, readings
from .schema import COLUMNS

# For each of the table's columns. fhirpathpy has no getReferenceKey(), so no path uses it.
PATHS = [
    "subject.identifier.value",
    "encounter.identifier.value",
    "effective.ofType(dateTime)",
    "performer.first().display",
    "value.ofType(Quantity).value",
    "method.text",
    "component.where(code.text = 'Saturation').value.ofType(Quantity).value",
    "component.where(code.text = 'Pain').value.ofType(integer)",
    "component.where(code.text = 'Irregular').value.ofType(boolean)",
    "note.first().text",
]
VIEW = {
    "resource": "Observation",
    "select": [{"column": [{"name": column.name, "path": path} for column, path in zip(COLUMNS, PATHS, strict=True)]}],
}


def _entry(number: int, reading: Reading) -> bytes:
    def quantity(value: float | None, unit: str) -> dict:
        return {} if value is None else {"valueQuantity": {"value": value, "unit": unit}}

    resource = {
        "resourceType": "Observation",
        "id": str(number),
        "meta": {"versionId": "1", "lastUpdated": reading.start_time.isoformat()},
        "status": "final",
        "code": {"coding": [{"system": "http://loinc.org", "code": "8480-6", "display": "Systolic blood pressure"}]},
        "subject": {"identifier": {"value": str(reading.ehr_id)}},
        "encounter": {"identifier": {"value": reading.composition_id}},
        "effectiveDateTime": reading.start_time.isoformat(),
        "performer": [{"display": reading.composer_role}],
        **quantity(reading.systolic, "mm[Hg]"),
        **({"note": [{"text": reading.comment}]} if reading.comment else {}),
        **({"method": {"text": reading.body_position}} if reading.body_position else {}),
        "component": [
            {"code": {"text": "Saturation"}, **quantity(reading.saturation, "%")},
            {"code": {"text": "Pain"}, "valueInteger": reading.pain_score},
            {"code": {"text": "Irregular"}, "valueBoolean": reading.irregular},
        ],
    }
    return json.dumps({"resource": resource, "search": {"mode": "match"}}, separators=(",", ":")).encode() + b","


class Handler(FileHandler):
    def do_GET(self) -> None:
        given, total = dict(parse_qsl(urlsplit(self.path).query)), len(self.rows.offsets) - 1
        start, size = int(given.get("_offset", 0)), int(given.get("_count", 0))
        stop = min(start + size, total)
        onward = f"http://{self.headers['Host']}/Observation?_count={size}&_offset={stop}"
        links = [{"relation": "next", "url": onward}] if start < stop < total else []
        head = b'{"resourceType":"Bundle","type":"searchset","total":%d,"link":%b,"entry":['
        head %= (total, json.dumps(links).encode())
        span = self.rows.span(start, stop - 1) if start < stop else slice(0, 0)
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", "application/fhir+json")
        self.send_header("Content-Length", str(len(head) + span.stop - span.start + len("]}")))
        self.end_headers()
        self.wfile.write(head)
        self._send(span)
        self.wfile.write(b"]}")


def search_server(dataset: Dataset) -> AbstractContextManager[str]:
    entries_file, offsets_file = dataset.folder / "entries.json", dataset.folder / "entries.offsets"
    if not offsets_file.exists():
        with entries_file.open("wb") as file:
            sizes = (file.write(_entry(*numbered)) for numbered in enumerate(readings(dataset.rows)))
            offsets = array("Q", accumulate(sizes, initial=0))
        offsets_file.write_bytes(offsets)
        os.sync()
    return serving(__name__, entries_file, offsets_file)


if __name__ == "__main__":
    Handler.rows = Rows(*map(Path, sys.argv[1:]))
    serve(Handler)

"""The API answers as its schema says, whatever it is sent."""

import socket

import pytest
import schemathesis
from django.core.management import call_command
from django.core.wsgi import get_wsgi_application
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)

CHECKS = [not_a_server_error, status_code_conformance, content_type_conformance, response_schema_conformance]


def test_the_schema_is_valid_and_has_no_guesses(tmp_path):
    call_command("spectacular", "--validate", "--fail-on-warn", "--file", tmp_path / "schema.yaml")
    assert "/api/v1/projects/{slug}/plans/{id}/run/" in (tmp_path / "schema.yaml").read_text()


@pytest.fixture
def own_server_only(server, monkeypatch):
    """Generated connections have any address at all."""
    look_up = socket.getaddrinfo

    def only_ours(host, port, *more, **options):
        if f"http://{host}:{port}" != server.url:
            raise socket.gaierror("Not one of this test's servers.")
        return look_up(host, port, *more, **options)

    monkeypatch.setattr(socket, "getaddrinfo", only_ours)


def test_generated_requests_get_documented_answers(cast, own_server_only):
    schema = schemathesis.openapi.from_wsgi("/api/v1/schema/", get_wsgi_application())
    order = ["get", "patch", "put", "post", "delete"]
    operations = sorted((each.ok() for each in schema.get_all_operations()), key=lambda each: order.index(each.method))
    ward, statuses = cast.ward, set()
    ids = {"connections": cast.cdr, "jobs": cast.job, "plans": cast.plan, "executions": cast.execution}
    ids |= {"members": ward.memberships.first().pk, "groups": ward.group_roles.first().pk}
    ids |= {"chains": ward.chains.get().pk}
    ids |= {"tokens": ward.tokens.last().pk, "audit": ward.audit_entries.first().pk}
    assert len(operations) > 55

    def send(case):
        response = case.call(headers={"Authorization": f"Bearer {cast.admin.api.token}"})
        statuses.add(response.status_code)
        case.validate_response(response, checks=CHECKS)

    # Few generated options suit the plan.
    [run] = (each for each in operations if each.path.endswith("/run/"))
    send(run.Case(path_parameters={"slug": "ward", "id": cast.plan}, body={}, media_type="application/json"))
    for operation in operations:
        known = {"slug": "ward", "id": ids.get([*operation.path.split("/"), ""][5]), "number": 1}
        cases = [operation.as_strategy(generation_mode=mode) for mode in GenerationMode]

        @settings(max_examples=8, phases=[Phase.generate])
        @given(st.one_of(cases))
        def ask(case):
            case.path_parameters = {name: known[name] for name in case.path_parameters or {}}  # noqa: B023
            send(case)

        ask()
    assert statuses >= {200, 201, 202, 204, 400, 403, 409}

"""Asks a database's catalogue about a procedure, for somebody who is editing a step. It calls nothing."""

import uuid

from connections.connectors.base.control import within
from connections.connectors.base.errors import StepError
from connections.connectors.base.procedure import Claim, Routine
from connections.models import Connection
from connections.services import usable_definition
from executions.definitions import why_no_procedures
from jobs.engine.procedure import Callee, check_remembered, values_given
from jobs.engine.procedure_definitions import ProcedureDefinition

CHECK_SECONDS = 20.0


def procedure_check(*, connection: Connection, definition: ProcedureDefinition) -> Routine:
    """Raises `StepError` where the step does not agree with the catalogue."""
    if why := why_no_procedures(connection.definition()):
        raise StepError(why)
    claim = Claim(str(uuid.uuid4()), str(connection.project.uuid), definition.routine_name, "", definition.transaction)
    callee = Callee(usable_definition(connection).impatient(CHECK_SECONDS), claim, connection.surroundings)
    given = values_given(definition, {})
    routine = within(CHECK_SECONDS, lambda control: callee.open(control).check(given), f'"{connection}"')
    check_remembered(definition, routine)
    return routine

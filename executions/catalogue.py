"""Asks a database's catalogue about a procedure, for somebody who is editing a step. It calls nothing."""

import uuid
from dataclasses import dataclass

from connections.connectors.base.control import Control, within
from connections.connectors.base.errors import StepError
from connections.connectors.base.procedure import Claim, Routine
from connections.models import Connection
from connections.services import usable_definition
from executions.definitions import why_no_procedures
from jobs.engine.procedure import Callee, routine_of
from jobs.engine.procedure_definitions import ProcedureDefinition

CHECK_SECONDS = 20.0


@dataclass(frozen=True)
class Finding:
    """Where there is a `problem`, the routine is known only if no other has its name."""

    routine: Routine | None
    problem: str = ""


def procedure_check(*, connection: Connection, definition: ProcedureDefinition) -> Finding:
    """Raises `StepError` if the routine cannot be looked up at all."""
    if why := why_no_procedures(connection.definition()):
        raise StepError(why)
    claim = Claim(str(uuid.uuid4()), str(connection.project.uuid), definition.routine_name, "", definition.transaction)
    callee = Callee(usable_definition(connection).impatient(CHECK_SECONDS), claim, connection.surroundings)

    def look_up(control: Control) -> Finding:
        caller = callee.open(control)
        first, *others = caller.overloads()
        try:
            return Finding(routine_of(definition, caller))
        except StepError as error:
            return Finding(None if others else first, str(error))

    return within(CHECK_SECONDS, look_up, f'"{connection}"')

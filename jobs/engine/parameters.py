"""The one parameter resolver: from a parameter set and a run's overrides to the values that are bound."""

import json
import re
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from connections.connectors.base.errors import StepError
from connections.connectors.base.source import QueryShape, Values
from jobs.engine.definitions import ParameterSetDefinition
from jobs.engine.relative_times import is_relative, resolve_relative
from projects.problems import InvalidDefinition, one_of
from projects.reading import exact_float

_JSON_SCALAR = re.compile(r"true|false|-?(0|[1-9][0-9]{0,17})(\.[0-9]+)?")


def resolve(
    parameter_set: ParameterSetDefinition, shape: QueryShape, overrides: Mapping[str, str], now: datetime
) -> list[Values]:
    """One set of values for each time that the query is to run."""
    runs: dict[str, Values] = {}
    for stored in parameter_set.runs:
        given = {
            name: _typed(name, overrides[name], stored.get(name))
            for name in {*shape.parameters, *stored} & overrides.keys()
        }
        values = {name: _absolute(value, now) for name, value in (stored | given).items()}
        if missing := [name for name in shape.parameters if name not in values]:
            raise StepError(
                f'The query needs a value for {", ".join(missing)}, and the parameter set "{parameter_set.name}" '
                f"has none. Add it to the set's values, or run with --param {missing[0]}=VALUE."
            )
        # The same values twice would load every row twice.
        runs[json.dumps(values, sort_keys=True)] = values
    varying = [name for name in overrides if len({repr(stored.get(name)) for stored in parameter_set.runs}) > 1]
    if varying and len(runs) > 1:
        raise StepError(
            f'The parameter set "{parameter_set.name}" has several values for {varying[0]}. Overriding it would make '
            "their rows overlap and load them twice. Override every parameter that differs between them."
        )
    return list(runs.values())


def resolve_given(given: Mapping[str, Any], shape: QueryShape, now: datetime) -> Values:
    """For values that come with one request instead of from a stored set. They are checked as a set's are."""
    try:
        parameter_set = ParameterSetDefinition.parse({"name": "given", "values": dict(given)})
    except InvalidDefinition as error:
        causes = (f"The parameter {p.location[-1]} cannot be used. {p.message}" for p in error.problems)
        raise StepError(" ".join(causes)) from None
    for name in given:
        if name not in (*shape.parameters, *shape.optional_parameters):
            raise StepError(f'The query has no parameter "{name}".{one_of(name, shape.parameters)}')
    if missing := [name for name in shape.parameters if name not in given]:
        raise StepError(f"The query needs a value for {', '.join(missing)}.")
    [values] = resolve(parameter_set, shape, {}, now)
    return values


def _absolute(value: Any, now: datetime) -> Any:
    if isinstance(value, dict):
        try:
            return resolve_relative(value["relative"], now).isoformat(timespec="seconds")
        except ValueError as error:
            raise StepError(f"A relative time cannot be used. {error}") from None
    return value


def _typed(name: str, text: str, stored: Any) -> Any:
    """Servers compare "140" as text, so an override takes the type of the value that it replaces."""
    if isinstance(stored, list):
        return [_typed(name, item.strip(), stored[0] if stored else None) for item in text.split(",")]
    if isinstance(stored, dict) and is_relative(text):
        return {"relative": text}
    if isinstance(stored, str | dict):
        return text
    try:
        value = json.loads(text, parse_float=exact_float) if _JSON_SCALAR.fullmatch(text) else text
    except ValueError:
        raise StepError(f"The parameter {name} has too many digits to be sent exactly. Round it to 15.") from None
    if stored is not None and (isinstance(value, str) or isinstance(value, bool) != isinstance(stored, bool)):
        wanted = "true or false" if isinstance(stored, bool) else "a number"
        raise StepError(f"The parameter {name} must be {wanted}, like the value that it overrides.")
    return value

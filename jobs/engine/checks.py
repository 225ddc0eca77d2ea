"""The mistakes in a job that show without contacting a server."""

from collections.abc import Iterator

from connections.connectors.base.errors import QueryError
from connections.connectors.base.options import ConnectionDefinition
from connections.connectors.base.source import QueryShape
from connections.connectors.fhir.views.definition import ViewError
from connections.connectors.registry import inspect_query, kind_named
from jobs.engine.binding import bind
from jobs.engine.definitions import JobDefinition
from jobs.engine.extraction import Extraction
from projects.problems import InvalidDefinition, Problem, one_of


def job_problems(job: JobDefinition, source: ConnectionDefinition, target: ConnectionDefinition) -> list[Problem]:
    names = [mapped.column for mapped in job.mapping]
    problems = target.table_problems(job.table_name, names)
    problems += (
        [each.within(job.delivered_by) for each in job.delivery.problems(names)] if job.delivery and names else []
    )
    problems += job.key_problems() if job.mapping else []
    if not kind_named(target.type).target:
        problems.append(Problem(("target",), f'"{target.name}" is of type {target.type}, which is not a target.'))
    elif (wanted := kind_named(target.type).delivery) != job.delivered_by:
        message = f'"{target.name}" is of type {target.type}, which takes {wanted} instead.'
        problems.append(Problem((job.delivered_by,), message))
    if getattr(target, "read_only", False):
        problems.append(Problem(("target",), f'"{target.name}" is set to read_only, so it is not a target.'))
    if not kind_named(source.type).source:
        return [
            *problems,
            Problem(("source",), f'"{source.name}" is of type {source.type}, which is not a source.'),
        ]
    try:
        shape = inspect_query(checked_text(job, source), source)
        problems += _unused_values(job, shape)
        if not shape.is_open:
            bind(job.mapping, shape)
    except QueryError as error:
        problems.append(query_problem(error))
    except InvalidDefinition as error:
        problems += error.problems
    return problems


def checked_text(asked: Extraction, source: ConnectionDefinition) -> str:
    """Raises `InvalidDefinition` where it is not asked in the way that this source takes."""
    asks = kind_named(source.type).asks
    if asked.asked_by not in asks:
        message = f'"{source.name}" is of type {source.type}, which takes {" or ".join(asks)} instead.'
        raise InvalidDefinition([Problem((asked.asked_by,), message)])
    if "view" in asks and asked.query.lstrip().startswith("{"):
        raise InvalidDefinition([Problem(("query",), "This is not HFQL. Give a ViewDefinition as the view.")])
    return asked.text


def query_problem(error: QueryError) -> Problem:
    if isinstance(error, ViewError):
        return error.problem
    return Problem(("query",), str(error), (error.line, error.column))


def _unused_values(job: JobDefinition, shape: QueryShape) -> Iterator[Problem]:
    """A value that filters nothing would load more rows than were meant. A missing one can come with the run."""
    for number, parameter_set in enumerate(job.parameter_sets):
        for position, values in enumerate(parameter_set.runs):
            run = (position,) if isinstance(parameter_set.values, list) else ()
            for name in values:
                if name not in (*shape.parameters, *shape.optional_parameters):
                    message = f'The query has no parameter "{name}".{one_of(name, shape.parameters)}'
                    yield Problem(("parameter_sets", number, "values", *run, name), message)

"""Sets a flow up for rows: with a sandbox of its own, and the sources of its lookups."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from connections.connectors.base.control import Control
from connections.connectors.base.errors import Safeguard
from connections.connectors.base.source import Surroundings, Values
from connections.connectors.registry import inspect_query
from jobs.engine.feeds import Feed, SourceFeed, WrittenFeed
from jobs.engine.flow.context import Context
from jobs.engine.flow.flow import Flow
from jobs.engine.job_parameters import values_for
from jobs.engine.sandbox.process import Sandbox
from jobs.engine.transforms.base import Reading
from jobs.engine.transforms.library import Library, Recipe
from projects.problems import InvalidDefinition


@dataclass(frozen=True)
class Occasion:
    """What one run of a list of transforms gets. Relative times count from `now`, whose zone is the project's."""

    library: Library
    surroundings: Surroundings
    now: datetime
    values: Values
    control: Control
    warn: Callable[[str], None]


@contextmanager
def opened_flow(
    recipe: Recipe,
    occasion: Occasion,
    written: Mapping[str, Sequence[dict[str, Any]]] = {},
    meanwhile: Callable[[], object] = lambda: None,
    **options: Any,
) -> Iterator[Flow]:
    """Built, and not yet started. `written` has rows for the lookups of those names. `options` are a `Context`'s.

    `meanwhile` is called while the sandbox starts.
    """
    library, surroundings, control = occasion.library, occasion.surroundings, occasion.control

    def feed(reading: Reading) -> Feed:
        if reading.name in written:
            return WrittenFeed(written[reading.name])
        connection = library.connections[reading.connection]
        values = values_for(inspect_query(reading.text, connection), occasion.values)
        return SourceFeed(connection, reading.text, [values], surroundings, control, occasion.warn)

    with closing(Sandbox(library.limits, occasion.now, control)) as sandbox:
        if any(each.sql for each in library.reached_from(recipe.transforms)):
            sandbox.start()
        meanwhile()
        context = Context(
            sandbox, library, occasion.values, surroundings.zone, control, occasion.warn, surroundings, feed, **options
        )
        with closing(Flow(recipe, context)) as flow:
            try:
                flow.build()
            except InvalidDefinition as error:
                raise Safeguard(f"The transforms cannot run. {error.problems[0]}") from None
            yield flow

"""Everything that one step needs, frozen, with no tie to the portal's database."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from connections.connectors.base.control import Control
from connections.connectors.base.options import ConnectionDefinition
from connections.connectors.base.source import Surroundings
from connections.connectors.base.target import Load, Target
from connections.connectors.registry import kind_named
from jobs.engine.definitions import JobDefinition, ParameterSetDefinition
from jobs.engine.incremental.options import CatchUp
from jobs.engine.keeping.options import Copy, Keeper, Phase
from jobs.engine.statistics.options import OpenStatistics
from jobs.engine.transforms.library import Library


@dataclass(frozen=True)
class Destination:
    """Where a step's rows go. This alone is enough to settle a load, or to delete its table."""

    connection: ConnectionDefinition
    load: Load
    surroundings: Surroundings

    def open(self, control: Control) -> Target:
        return kind_named(self.connection.type).target_class(self.connection, self.load, self.surroundings, control)


@dataclass(frozen=True)
class Alarms:
    """For a step that pauses on warnings. `usual_rows` is what it read in its last load."""

    usual_rows: int
    fall_percent: int


@dataclass(frozen=True)
class Step:
    """Relative times count from `now`, whose zone is the project's."""

    job: JobDefinition
    parameter_set: ParameterSetDefinition
    source: ConnectionDefinition
    destination: Destination
    now: datetime
    overrides: Mapping[str, str]
    library: Library
    execution: int
    dry_run: bool = False
    # What its parameters' lookups ask, also where an upload is read instead.
    lookup_source: ConnectionDefinition | None = None
    # What earlier loads left for the source to do, and is not done.
    loaded: Sequence[Any] = ()
    catch_up: CatchUp = field(default_factory=CatchUp)
    # Where it starts, if not at the source, and whether it goes on to transform and to load.
    copy: Copy | None = None
    transforms: bool = True
    loads: bool = True
    keeper: Keeper | None = None
    alarms: Alarms | None = None
    # After a pause for warnings.
    rejects_flagged: bool = False
    open_statistics: OpenStatistics | None = None
    # The project's own, where the load `remembers`.
    key: bytes = field(default=b"", repr=False)

    @property
    def tolerates_rejects(self) -> bool:
        return self.parameter_set.error_limit != 0 or self.rejects_flagged

    def keeps(self, phase: Phase) -> bool:
        return bool(self.keeper and self.job.keep and getattr(self.job.keep, phase))

    @property
    def surroundings(self) -> Surroundings:
        return self.destination.surroundings

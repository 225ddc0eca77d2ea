"""What a flow may use while it is built and while it runs."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any
from zoneinfo import ZoneInfo

from connections.connectors.base.control import Control
from connections.connectors.base.source import Surroundings
from jobs.engine.transforms.library import Library

if TYPE_CHECKING:
    import pyarrow as pa

    from jobs.engine.feeds import Feed
    from jobs.engine.flow.columns import Column
    from jobs.engine.flow.parts import Measure
    from jobs.engine.transforms.base import Reading


@dataclass
class Context:
    """With no `feed`, the flow is only built to be checked: it contacts nothing, and parameters may be missing.

    `watch` is shown the rows before (False) and after (True) each transform.
    """

    sandbox: Any
    library: Library
    parameters: Mapping[str, Any]
    zone: ZoneInfo
    control: Control = field(default_factory=Control)
    warn: Callable[[str], None] = lambda _: None
    surroundings: Surroundings | None = None
    feed: Callable[[Reading], Feed] | None = None
    error_limit: int | None = None
    rejects_flagged: bool = False
    fuses: bool = True
    watch: Callable[[Measure, bool, Sequence[Column], pa.Table], None] | None = None

"""What an incremental job's definition implies for its loads."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from connections.connectors.base.source import Values
from connections.connectors.base.target import Action
from connections.connectors.registry import inspect_query
from jobs.engine.fingerprints import digest_of, of_extraction, of_transforms
from jobs.engine.flow.flow import Flow
from jobs.engine.incremental.layout import CursorColumns
from jobs.engine.incremental.records import Spelling
from jobs.engine.step import Step


@dataclass(frozen=True)
class Manner:
    """It has `columns` if it goes by a cursor column. For `naming`, see `Sharing`.

    Where it `updates_in_place`, a MERGE finds each record's row. Otherwise a record's rows are removed first.
    It `may_hide_rows` where a MERGE can put one record's row in the place of another's.
    """

    columns: CursorColumns | None
    noun: str
    definition: dict[str, str]
    spelling: Spelling
    naming: str
    removes_by_key: bool
    updates_in_place: bool
    may_hide_rows: bool
    keeps_latest: bool

    @classmethod
    def of(cls, step: Step, flow: Flow, runs: Sequence[Values], values: Values) -> Self:
        job, action, hides_values = step.job, step.parameter_set.action, flow.builder.hides_values
        assert job.incremental
        columns = CursorColumns.of(job, step.library, flow.columns) if job.incremental.cursor else None
        noun = "record" if columns else inspect_query(job.text, step.source).record_noun
        own = [job.key, action, job.incremental.cursor, job.incremental.record, job.incremental.parameter]
        definition = of_extraction(job, step.source, step.surroundings.zone.key, runs)
        definition |= of_transforms(job, step.library, values)
        definition["the key, the action or the cursor"] = digest_of([*own, job.delivery and job.delivery.label])
        merges, is_key = action is Action.MERGE, bool(columns and columns.is_key)
        # Without lengths, which differ between sources and do not change how a record is spelt.
        record = [[c.column, c.column_type.kind, c.column_type.scale] for c in columns.record] if columns else noun
        return cls(
            columns,
            noun,
            definition,
            Spelling(step.key, hides_values),
            naming=digest_of([record, hides_values, sorted(job.key), merges or is_key]),
            removes_by_key=is_key and action is Action.REPLACE,
            updates_in_place=merges and bool(columns and columns.has_one_key),
            may_hide_rows=merges and not (columns and columns.has_own_keys),
            keeps_latest=bool(job.keep_latest_by),
        )

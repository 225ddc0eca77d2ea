"""LabKey's incremental filters. Each run here reads all rows, and this says what follows from that."""

from dataclasses import dataclass

from connections.connectors.base.target import Action
from etlportal.labkey.elements import Element, Level

_MODIFIED_SINCE, _ALL = "modifiedsincefilterstrategy", "selectallfilterstrategy"
_SETTINGS = ("timestampColumnName", "runColumnName", "runTableSchema", "runTable", "pkColumnName", "fkColumnName")


@dataclass(frozen=True)
class Incremental:
    """`strategy` is empty where LabKey also read all rows."""

    strategy: str = ""
    deletes_rows: bool = False

    @classmethod
    def of(cls, etl: Element) -> "Incremental":
        element = etl.one("incrementalFilter")
        if element is None:
            return cls()
        name = element.required("className").rpartition(".")[2]
        deleted = element.one("deletedRowsSource")
        if deleted:
            query = f"{deleted.get('schemaName')}.{deleted.get('queryName')}"
            deleted.leave_out(Level.CHECK, f"The deleted-rows source {query} has no counterpart.")
        if name.lower() == _ALL:
            element.note_attributes(Level.DROPPED, dict.fromkeys(_SETTINGS, "This filter does not use it."))
            return cls(deletes_rows=bool(deleted))
        settings = ", ".join(f"{each}={element.get(each)}" for each in _SETTINGS if element.get(each))
        message = f"The incremental filter {name} ({settings or 'with no settings'}) has no counterpart."
        element.note(Level.CHECK, f"{message} Every step runs each time, and reads all rows.")
        return cls(name, bool(deleted))

    @property
    def _is_by_time(self) -> bool:
        return self.strategy.lower() == _MODIFIED_SINCE

    def note_source(self, source: Element) -> None:
        reason = "It belongs to an incremental filter."
        source.note_attributes(Level.DROPPED, dict.fromkeys(("timestampColumnName", "runColumnName"), reason))

    def note_procedure(self, procedure: Element, has_source: bool) -> None:
        if self.strategy and (has_source or not self._is_by_time):
            message = "LabKey called this procedure only for new rows, and gave it their range in parameters such as "
            procedure.note(Level.HELD, f"{message}filterStartTimestamp. Check that it is right without both.")

    def action_for(self, action: Action, destination: Element, has_key: bool) -> Action:
        """One that cannot double rows when all are read again."""
        if self.deletes_rows and action is not Action.TRUNCATE:
            message = "Rows that the deleted-rows source names would stay in the table."
            destination.note(Level.HELD, f"{message} If only this job fills it, choose the action TRUNCATE.")
        if not self.strategy:
            return action
        if action is Action.KEEP:
            action = Action.MERGE if has_key else Action.REPLACE_SET
            effect = "brings back rows removed from the table" if has_key else "removes rows that have left the source"
            message = f"Appending all rows each time would double them, so the action is {action}."
            destination.note(Level.HELD, f"{message} Unlike LabKey, it {effect}.")
        elif action is Action.TRUNCATE:
            destination.note(Level.HELD, "In LabKey the table held only the latest changes. Here it would hold all.")
        elif not self._is_by_time:
            destination.note(Level.HELD, f"Rows that {self.strategy} passed over would be merged too.")
        return action

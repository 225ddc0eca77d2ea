from typing import Any

from connections.connectors.base.names import TableName
from connections.uses import serves
from jobs.pages.editor.base import EditorStep
from projects.problems import InvalidDefinition, Problem


class GeneralStep(EditorStep):
    def general_context(self) -> dict[str, Any]:
        return {
            f"{use}s": [each.name for each in self.connections if serves(each, use)] for use in ("source", "target")
        }

    def check_general(self) -> None:
        problems = [
            Problem((name,), "This is required.")
            for name in ("name", "source", "target", "table")
            if not getattr(self.draft, name).strip()
        ]
        if self.rows().filter(name__iexact=self.draft.name.strip()).exclude(pk=self.kwargs.get("pk")).exists():
            problems.append(Problem(("name",), "This name is taken in the project."))
        try:
            TableName.parse(self.draft.table.strip() or "-")
        except ValueError as error:
            problems.append(Problem(("table",), str(error)))
        if problems:
            self.draft.step = "general"
            raise InvalidDefinition(problems)

from typing import Any

from django.http import HttpResponse

from jobs.definitions import TemplateDefinition
from jobs.models import Template
from jobs.pages.editor.base import EditorStep
from jobs.pages.editor.draft import Column
from jobs.pages.editor.samples import cell_text
from jobs.pages.editor.values import TRIAL_KINDS
from jobs.pages.languages import library
from projects.editing import definition_save
from projects.problems import InvalidDefinition


class QueryStep(EditorStep):
    def query_context(self) -> dict[str, Any]:
        language, rows = self.language, self.preview.rows if self.preview else []
        return {
            "language": language,
            "languages": self.languages,
            "library": library(self.project, language),
            "trial_kinds": TRIAL_KINDS,
            "error_at": next((problem.position for problem in self.problems if problem.position), None),
            "preview_rows": [[cell_text(cell, language) for cell in row] for row in rows],
        }

    def do_check(self, _: str) -> HttpResponse:
        """While the query is typed."""
        try:
            self.shape()
        except InvalidDefinition as error:
            self.problems += error.problems if self.draft.query.strip() else []
        return self.show("portal/job_editor/query_state.html")

    def do_choose_language(self, name: str) -> None:
        draft = self.draft
        if name != self.language.name:
            draft.language, draft.query, draft.set_aside = name, draft.set_aside, draft.query

    def do_run(self, _: str) -> None:
        preview = self.fetch_preview()
        self.problems += self.open_settings(self.draft.mapping or Column.suggested(preview))

    def do_use_template(self, _: str) -> None:
        self.draft.query = library(self.project).get(self.draft.template, self.draft.query)

    def do_save_template(self, _: str) -> None:
        try:
            definition = TemplateDefinition.parse({"name": self.draft.template_name, "query": self.draft.query})
            saved = definition_save(model=Template, project=self.project, definition=definition, actor=self.actor)
        except InvalidDefinition as error:
            raise InvalidDefinition(each.within("template_name") for each in error.problems) from None
        self.notice, self.draft.template_name = f"Saved {saved.subject}.", ""

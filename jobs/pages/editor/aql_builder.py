from typing import Any

from django.http import HttpResponse

from connections.connectors.base.source import SuggestedColumn
from jobs.pages.editor.base import EditorStep
from jobs.pages.editor.draft import Column
from jobs.previews import web_template_read, web_templates_list
from projects.problems import InvalidDefinition, Problem


class AqlBuilder(EditorStep):
    """Writes a query and its mapping from the fields that are ticked in a web template."""

    # While it is open.
    web_templates: list[str] | None = None
    tree: Any = None

    def builder_context(self) -> dict[str, Any]:
        return {"ticked": self.request.POST.getlist("ticked")}

    def do_open_builder(self, _: str = "") -> None:
        self._check_source()
        with self.server_asked():
            self.web_templates = web_templates_list(connection=self.source)
            if self.draft.web_template in self.web_templates:
                self.tree = web_template_read(connection=self.source, template_id=self.draft.web_template)

    def do_tick(self, _: str) -> HttpResponse:
        try:
            built = self._built()
        except InvalidDefinition as error:
            return self.show("portal/job_editor/built.html", refusal=error.problems[0].message)
        return self.show("portal/job_editor/built.html", built=built)

    def do_use_built(self, _: str) -> None:
        try:
            built = self._built()
        except InvalidDefinition:
            self.do_open_builder()
            raise
        self.draft.query, self.notice = built.query, " ".join(built.warnings)
        self.refit([_drafted(column) for column in built.mapping])
        self.fetch_preview()

    def _built(self) -> Any:
        from connections.connectors.openehr.templates.builder import build  # it loads the engine's libraries

        self._check_source()
        with self.server_asked():
            tree = web_template_read(connection=self.source, template_id=self.draft.shown_template)
            return build(tree, self.request.POST.getlist("ticked"))

    def _check_source(self) -> None:
        if not self.language.has_builder:
            raise InvalidDefinition([Problem((), "Web templates need an openEHR server as the source.")])


def _drafted(column: SuggestedColumn) -> Column:
    return Column(column=column.name, source=column.source, type=str(column.type))

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

from django.http import HttpResponse

from connections.connectors.base.errors import QueryError, StepError
from connections.connectors.base.names import TableName
from connections.connectors.base.source import QueryShape, SuggestedColumn
from connections.connectors.base.target import Action, TargetColumn
from connections.connectors.openehr.starters import STARTERS
from connections.connectors.registry import inspect_query
from connections.models import Connection
from jobs.definitions import TemplateDefinition
from jobs.engine.checks import job_problems
from jobs.engine.definitions import DEFAULT_SET
from jobs.models import Job, Template
from jobs.pages import mapping_work
from jobs.pages.job_draft import KINDS, Column, JobDraft, Set, values_of
from jobs.previews import Preview, query_preview, step_problem, web_template_read, web_templates_list
from projects.editing import data_seen, definition_save
from projects.pages.drafts import Editor, at, take
from projects.problems import InvalidDefinition, Problem

STEPS = {"general": "General settings", "query": "Query", "mapping": "Mapping", "parameter_sets": "Parameter sets"}
ACTIONS = {
    Action.TRUNCATE: "replace all rows",
    Action.DROP: "recreate the table",
    Action.KEEP: "add to the rows",
    Action.REPLACE_SET: "replace this set's rows",
}
TYPES = ["STRING", "STRING(100)", "INTEGER", "DECIMAL(10,2)", "DOUBLE", "BOOLEAN", "DATE", "TIME", "TIMESTAMP"]
TYPES += ["LOCAL_TIMESTAMP", "UUID", "JSON", "BINARY"]


class JobEditor(Editor):
    queryset = Job.objects.all()
    template = "portal/job_editor/page.html"
    fragment = "portal/job_editor/form.html"
    section = "jobs"
    draft_class = JobDraft
    draft: JobDraft

    notice = ""
    # It may quote patient values, and comes only with a preview, which is audited.
    server_text = ""
    preview: Preview | None = None
    # The builder, while it is open.
    web_templates: list[str] | None = None
    tree: Any = None

    def opened(self) -> JobDraft:
        if self.object:
            definition = self.object.definition()
            data_seen(self.object, [definition.dump()], self.actor)
            draft = JobDraft.of(definition, self.object.version)
            return draft.model_copy(update={"step": self.request.GET.get("step", "general")})
        only = {use: names[0] for use in ("source", "target") if len(names := self._connection_names(use)) == 1}
        query = self._library.get(self.request.GET.get("template", ""), "")
        return JobDraft.model_validate({**only, "query": query, "sets": [Set(name=DEFAULT_SET)]})

    def do_go(self, step: str) -> None:
        if self.draft.step == "general":
            self._check_general()
        if step in ("mapping", "parameter_sets") and self.draft.query != self.draft.confirmed:
            self.do_confirm()
        self.draft.step = step

    def do_check(self, _: str) -> HttpResponse:
        """While the query is typed."""
        try:
            self._shape()
        except InvalidDefinition as error:
            self.problems += error.problems if self.draft.query.strip() else []
        return self.show("portal/job_editor/query_state.html")

    def do_run(self, _: str = "") -> None:
        self._shape()
        with self._server_asked():
            values = values_of(self.draft.trial, ("trial",))
            self.preview = query_preview(
                connection=self._source, query=self.draft.query, parameters=values, actor=self.actor
            )
        self.draft.samples = mapping_work.samples_of(self.preview)

    def do_confirm(self, _: str = "") -> None:
        self.draft.step = "query"
        shape = self._shape()
        try:
            self.do_run()
        except InvalidDefinition as error:
            self.notice = f"There is no preview, so check the types of new columns. {error.problems[0].message}"
        if self.preview:
            suggested = [Column(source=each.get("from", each["column"]), **each) for each in self.preview.mapping]
        else:
            suggested = [Column(source=offer.source) for offer in mapping_work.offers([], shape, {})[0]]
        self._refit(suggested)
        tried = {value.name: value for value in self.draft.trial if value.text}
        for each in self.draft.sets[:1]:
            if names := {v.name for entry in each.entries for v in entry if not v.text and v.name in tried}:
                each.entries = [[v if v.text else tried.get(v.name, v) for v in entry] for entry in each.entries]
                self.notice += (
                    f' The parameter set "{each.name}" now has the preview\'s value for {", ".join(sorted(names))}.'
                )
        self.draft.step = "mapping"

    def do_use_template(self, _: str) -> None:
        self.draft.query = self._library.get(self.draft.template, self.draft.query)

    def do_save_template(self, _: str) -> None:
        try:
            definition = TemplateDefinition.parse({"name": self.draft.template_name, "query": self.draft.query})
            saved = definition_save(model=Template, project=self.project, definition=definition, actor=self.actor)
        except InvalidDefinition as error:
            raise InvalidDefinition(each.within("template_name") for each in error.problems) from None
        self.notice, self.draft.template_name = f"Saved {saved.subject}.", ""

    def do_open_builder(self, _: str = "") -> None:
        with self._server_asked():
            self.web_templates = web_templates_list(connection=self._source)
            if self.draft.web_template in self.web_templates:
                self.tree = web_template_read(connection=self._source, template_id=self.draft.web_template)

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
        self._refit([_drafted(column) for column in built.mapping])
        self.do_run()

    def do_remove_column(self, position: str) -> None:
        take(self.draft.mapping, position)

    def do_add_column(self, source: str) -> None:
        seen = self._samples.get(source)
        mapping_work.add(self.draft.mapping, source, seen.type if seen else "STRING")

    def do_unfold(self, position: str) -> None:
        origin = take(self.draft.mapping, position).origin
        mapped = {column.origin for column in self.draft.mapping}
        for offer in reversed(mapping_work.fields_in(origin, self._samples)):
            if offer.source not in mapped:
                mapping_work.add(self.draft.mapping, offer.source, offer.seen.type, position=int(position))

    def do_add_set(self, _: str) -> None:
        # Beside another set, emptying the table is seldom what is meant.
        self.draft.sets.append(Set(name=f"set {len(self.draft.sets) + 1}", action=Action.REPLACE_SET))

    def do_remove_set(self, position: str) -> None:
        take(self.draft.sets, position)

    def do_add_entry(self, position: str) -> None:
        entries = at(self.draft.sets, position).entries
        entries.append([value.model_copy(update={"text": ""}) for value in entries[-1]] if entries else [])

    def do_remove_entry(self, place: str) -> None:
        of_set, _, position = place.partition(".")
        take(at(self.draft.sets, of_set).entries, position)

    def do_save(self, _: str) -> HttpResponse | None:
        self._check_general()
        if self.draft.query != self.draft.confirmed or not self.draft.query:
            self.do_confirm()
            self.notice = f"The query has changed. Check the mapping, and save again. {self.notice}"
            return None
        try:
            definition = self.draft.definition()
            saved = definition_save(
                model=Job,
                project=self.project,
                definition=definition,
                actor=self.actor,
                over=self.object,
                based_on=self.draft.based_on,
            )
        except InvalidDefinition as error:
            self.draft.step = _step_of(error.problems[0]) or self.draft.step
            raise
        return self.saved(saved)

    def context(self) -> dict[str, Any]:
        self.title = f"Edit {self.object}" if self.object else "Create job"
        draft, context = self.draft, {}
        draft.step = draft.step if draft.step in STEPS else "general"
        draft.sets = draft.sets or [Set(name=DEFAULT_SET)]
        with suppress(InvalidDefinition):
            shape = self._shape()
            if draft.step == "mapping":
                context = self._mapping_context(shape)
        failing = {_step_of(problem) for problem in self.problems}
        return context | {
            "steps": [(name, label, name in failing) for name, label in STEPS.items()],
            "general_problems": [problem for problem in self.problems if _step_of(problem) != draft.step],
            "error_at": next((problem.position for problem in self.problems if problem.position), None),
            "columns": [(column, self._samples.get(column.origin), self._unfolds(column)) for column in draft.mapping],
            "preview_rows": [list(map(mapping_work.cell_text, row)) for row in self.preview.rows]
            if self.preview
            else [],
            "sources": self._connection_names("source"),
            "targets": self._connection_names("target"),
            "library": self._library,
            "ticked": self.request.POST.getlist("ticked"),
            "kinds": KINDS,
            "actions": ACTIONS,
            "types": TYPES,
        }

    def _unfolds(self, column: Column) -> bool:
        seen = self._samples.get(column.origin)
        inside = mapping_work.fields_in(column.origin, self._samples) if seen and seen.is_object else []
        return any(offer.source != f"{column.origin}.value" for offer in inside)

    def _mapping_context(self, shape: QueryShape) -> dict[str, Any]:
        left_out, fields = mapping_work.offers(self.draft.mapping, shape, self._samples)
        context: dict[str, Any] = {"left_out": left_out, "fields": fields}
        try:
            job, target = self.draft.definition(), self._connection("target")
            problems = job_problems(job, self._source.definition(), target.definition())
        except InvalidDefinition as error:
            problems = error.problems
        else:
            columns = [TargetColumn(each.column, each.column_type, each.required) for each in job.mapping]
            context["sql"] = target.kind.target_class.creation(job.table_name, columns, job.parameter_sets[0].action)
        self.problems += [each for each in problems if _step_of(each) == "mapping" and each not in self.problems]
        return context

    def _check_general(self) -> None:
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

    def _refit(self, suggested: list[Column]) -> None:
        old = None
        with suppress(QueryError):
            old = inspect_query(self.draft.confirmed, self._source.definition())
        if changed := mapping_work.rereading(self.draft.mapping, old, self._shape()):
            self.notice += f" These columns now read another path, so check their types: {', '.join(changed)}."
        self.draft.mapping = mapping_work.refit(self.draft.mapping, old, self._shape(), suggested)
        self.draft.confirmed = self.draft.query

    def _shape(self) -> QueryShape:
        with self._server_asked():
            shape = inspect_query(self.draft.query, self._source.definition())
        self.draft.fit_values(shape.parameters, shape.optional_parameters)
        return shape

    def _built(self) -> Any:
        from connections.connectors.openehr.templates.builder import build  # it loads the engine's libraries

        with self._server_asked():
            tree = web_template_read(connection=self._source, template_id=self.draft.shown_template)
            return build(tree, self.request.POST.getlist("ticked"))

    @contextmanager
    def _server_asked(self) -> Iterator[None]:
        try:
            yield
        except StepError as error:
            self.server_text = error.detail
            raise InvalidDefinition([step_problem(error)]) from None

    @cached_property
    def _samples(self) -> dict[str, mapping_work.Seen]:
        return mapping_work.read_samples(self.draft.samples)

    @cached_property
    def _library(self) -> dict[str, str]:
        starters = {each.name: each.query for each in STARTERS}
        return starters | dict(self.project.templates.values_list("name", "query"))

    @cached_property
    def _connections(self) -> list[Connection]:
        return list(self.project.connections.all())

    @property
    def _source(self) -> Connection:
        return self._connection("source")

    def _connection(self, use: str) -> Connection:
        for each in self._connections:
            if each.name == getattr(self.draft, use) and getattr(each.kind, use):
                return each
        raise InvalidDefinition([Problem((use,), f"Choose a {use} connection in the general settings.")])

    def _connection_names(self, use: str) -> list[str]:
        return [each.name for each in self._connections if getattr(each.kind, use)]


def _drafted(column: SuggestedColumn) -> Column:
    return Column(column=column.name, source=column.source, type=str(column.type))


def _step_of(problem: Problem) -> str:
    first = problem.location[0] if problem.location else ""
    if first in ("name", "source", "target", "table"):
        return "general"
    return "query" if first in ("trial", "template_name") else str(first)

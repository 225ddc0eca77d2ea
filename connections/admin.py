from typing import Any

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.template.response import TemplateResponse

from connections.connectors.registry import kinds
from connections.forms import form_for
from connections.models import Connection
from connections.services import connection_save
from projects.admin_base import DefinedAdmin


@admin.register(Connection)
class ConnectionAdmin(DefinedAdmin):
    list_display = ["name", "project", "kind", "address", "used_by"]
    list_filter = ["project", "type"]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Connection]:
        return super().get_queryset(request).prefetch_related("jobs_reading", "jobs_writing")

    @admin.display(description="Type", ordering="type")
    def kind(self, connection: Connection) -> str:
        return connection.kind.label

    def address(self, connection: Connection) -> str:
        definition = connection.definition()
        return str(getattr(definition, "url", None) or definition.address[-1])

    def used_by(self, connection: Connection) -> str:
        jobs = {job.name for job in (*connection.jobs_reading.all(), *connection.jobs_writing.all())}
        return ", ".join(sorted(jobs)) or "-"

    def add_view(self, request: HttpRequest, form_url: str = "", extra_context: Any = None) -> HttpResponse:
        if request.GET.get("type") in kinds():
            return super().add_view(request, form_url, {"subtitle": kinds()[request.GET["type"]].label})
        context = {"title": "Add connection", "kinds": kinds().values(), "opts": self.opts}
        return TemplateResponse(
            request,
            "admin/connections/connection/choose_type.html",
            self.admin_site.each_context(request) | context,
        )

    def get_form(self, request: HttpRequest, obj: Any = None, change: bool = False, **kwargs: Any) -> Any:
        form = form_for(obj.kind if obj else kinds()[request.GET["type"]])
        return super().get_form(request, obj, change, **{**kwargs, "form": form, "fields": None})

    def get_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        options = self.get_form(request, obj).declared_fields
        return ["project", "name", *(["kind"] if obj else []), *options, "comment"]

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        return [*super().get_readonly_fields(request, obj), "kind"]

    def save_model(self, request: HttpRequest, obj: Connection, form: Any, change: bool) -> None:
        connection_save(project=obj.project, definition=form.definition(), connection=obj)

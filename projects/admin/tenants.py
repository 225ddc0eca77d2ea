from typing import Any

from django import forms
from django.contrib import admin
from django.db.models import Model, QuerySet
from django.http import HttpRequest, HttpResponse

from projects.access import Access
from projects.admin.base import GatedAdmin, actor_of
from projects.admin.defined import export_response
from projects.definitions import ProjectDefinition
from projects.editing import Conflict, project_lock
from projects.models import Project, fields_of
from projects.services import project_delete, project_save


class ProjectForm(forms.ModelForm):
    based_on = forms.CharField(widget=forms.HiddenInput, required=False)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.initial["based_on"] = _state_of(self.instance)


def _state_of(project: Project) -> str:
    return f"{project.slug} {project.time_zone} {project.name}"


@admin.register(Project)
class ProjectAdmin(GatedAdmin):
    list_display = ["name", "slug", "time_zone"]
    list_filter = []
    search_fields = ["name", "slug"]
    form = ProjectForm
    fields = ["name", "slug", "time_zone", "based_on"]
    actions = ["export"]

    def has_add_permission(self, request: HttpRequest, obj: Model | None = None) -> bool:
        return Access.of(request).is_unlimited

    has_delete_permission = has_add_permission

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        # "This is taken" would name another project.
        return [] if Access.of(request).is_unlimited else ["slug"]

    def get_prepopulated_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        return {} if obj else {"slug": ["name"]}

    def save_model(self, request: HttpRequest, obj: Project, form: Any, change: bool) -> None:
        if change:
            project_lock(obj)
            if form.cleaned_data["based_on"] not in ("", _state_of(Project.objects.get(pk=obj.pk))):
                raise Conflict("Somebody has changed the project since you opened it. Reload it first.")
        definition = ProjectDefinition.parse(fields_of(obj, "name", "slug", "time_zone"))
        obj.pk = project_save(definition=definition, actor=actor_of(request), project=obj if change else None).pk

    def delete_model(self, request: HttpRequest, obj: Project) -> None:
        project_delete(project=obj, actor=actor_of(request))

    @admin.action(description="Export as a project file")
    def export(self, request: HttpRequest, rows: QuerySet[Project]) -> HttpResponse | None:
        return export_response(self, request, set(rows))

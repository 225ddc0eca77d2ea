"""What the admin screens of all apps share."""

from typing import Any

from django import forms
from django.contrib import admin
from django.db.models import Model
from django.http import HttpRequest, HttpResponse

from projects.models import Defined
from projects.problems import InvalidDefinition, Problem
from projects.services import definition_check


class ReadOnly:
    def has_add_permission(self, request: HttpRequest, obj: Model | None = None) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Model | None = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Model | None = None) -> bool:
        return False


class ProjectRecordAdmin(ReadOnly, admin.ModelAdmin):
    """History, which can be removed only together with its project."""

    actions = None

    def has_delete_permission(self, request: HttpRequest, obj: Model | None = None) -> bool:
        url_name = request.resolver_match.url_name if request.resolver_match else ""
        return url_name in ("projects_project_delete", "projects_project_changelist")


class CheckedAdmin(admin.ModelAdmin):
    """Judges what was entered by the rules of project files, which look at an object with all its parts.

    So the rows are saved and then checked. If that fails, the admin's transaction is undone, and the
    same request is answered again with the problems added to its forms.
    """

    save_on_top = True

    def check_saved(self, obj: Any) -> None:
        raise NotImplementedError

    def save_related(self, request: HttpRequest, form: Any, formsets: Any, change: bool) -> None:
        super().save_related(request, form, formsets, change)
        self.check_saved(form.instance)

    def changeform_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        try:
            return super().changeform_view(request, *args, **kwargs)
        except InvalidDefinition as error:
            request.definition_problems = error.problems  # type: ignore[attr-defined]
            return super().changeform_view(request, *args, **kwargs)

    def get_form(self, request: HttpRequest, obj: Any = None, change: bool = False, **kwargs: Any) -> Any:
        problems = getattr(request, "definition_problems", [])

        class Form(super().get_form(request, obj, change, **kwargs)):  # type: ignore[misc]
            def clean(self) -> Any:
                cleaned = super().clean()
                add_problems(self, problems)
                return cleaned

        return Form


def add_problems(form: forms.BaseForm, problems: list[Problem]) -> None:
    for problem in problems:
        place = problem.location
        if len(place) == 1 and place[0] in form.fields:
            form.add_error(str(place[0]), problem.message)
        else:
            words = [f"row {step + 1}" if isinstance(step, int) else step.replace("_", " ") for step in place]
            form.add_error(None, f"{', '.join(words).capitalize()}: {problem.message}" if words else problem.message)


class DefinedAdmin(CheckedAdmin):
    list_filter = ["project"]
    search_fields = ["name"]

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        return [*self.readonly_fields, *(["project"] if obj else [])]

    def get_form(self, request: HttpRequest, obj: Any = None, change: bool = False, **kwargs: Any) -> Any:
        class Form(super().get_form(request, obj, change, **kwargs)):  # type: ignore[misc]
            def clean_name(self) -> str:
                # Django skips the constraint when the project is read-only.
                name: str = self.cleaned_data["name"]
                if obj and self._meta.model.objects.filter(project=obj.project, name=name).exclude(pk=obj.pk):
                    raise forms.ValidationError("This name is taken in the project.")
                return name

        return Form

    def check_saved(self, obj: Defined) -> None:
        definition_check(obj)


def narrow_to_project(field: Any, request: HttpRequest, owner: type[Defined]) -> Any:
    """Offers only the objects of the edited object's project. A new object has none yet, so they are named."""
    object_id = request.resolver_match.kwargs.get("object_id") if request.resolver_match else None
    if object_id:
        projects = owner._default_manager.filter(pk=object_id).values("project")
        field.queryset = field.queryset.filter(project__in=projects)
    else:
        field.queryset = field.queryset.select_related("project")
        field.label_from_instance = lambda each: f"{each} ({each.project})"
    return field

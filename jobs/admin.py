from typing import Any

from django import forms
from django.contrib import admin
from django.db import models
from django.http import HttpRequest

from connections.connectors.registry import kinds
from connections.models import Connection
from jobs.models import Job, MappingColumn, ParameterSet
from jobs.services import job_save
from projects.admin_base import DefinedAdmin, narrow_to_project


class MappingInline(admin.TabularInline):
    model = MappingColumn
    extra = 0
    verbose_name_plural = "Mapping (if empty, the first run makes one)"


class ParameterSetForm(forms.ModelForm):
    def clean_values(self) -> Any:
        return {} if self.cleaned_data["values"] is None else self.cleaned_data["values"]


class ParameterSetInline(admin.TabularInline):
    model = ParameterSet
    form = ParameterSetForm
    extra = 0
    formfield_overrides = {models.JSONField: {"widget": forms.Textarea({"rows": 2, "class": "code"})}}


@admin.register(Job)
class JobAdmin(DefinedAdmin):
    list_display = ["name", "project", "source", "target", "table"]
    list_select_related = ["project", "source", "target"]
    search_fields = ["name", "table"]
    fields = ["project", "name", "source", "query", "target", "table", "adopt_table"]
    inlines = [MappingInline, ParameterSetInline]
    formfield_overrides = {
        models.TextField: {"widget": forms.Textarea({"rows": 14, "class": "code", "spellcheck": "false"})}
    }

    def formfield_for_foreignkey(self, db_field: Any, request: HttpRequest, **kwargs: Any) -> Any:
        if db_field.name == "project":
            return super().formfield_for_foreignkey(db_field, request, **kwargs)
        types = [kind.name for kind in kinds().values() if getattr(kind, db_field.name)]
        kwargs["queryset"] = Connection.objects.filter(type__in=types)
        return narrow_to_project(super().formfield_for_foreignkey(db_field, request, **kwargs), request, Job)

    def check_saved(self, obj: Any) -> None:
        super().check_saved(obj)
        # Stores the definition's own spellings, and the default parameter set.
        job_save(project=obj.project, definition=obj.definition())

from typing import Any

from django import forms
from django.contrib import admin
from django.db import models

from jobs.models import Job, MappingColumn, ParameterSet
from projects.admin.base import PROJECT_FILTER, GatedInline
from projects.admin.defined import DefinedAdmin


class MappingInline(GatedInline):
    model = MappingColumn
    verbose_name_plural = "Mapping (if empty, the first run makes one)"


class ParameterSetForm(forms.ModelForm):
    def clean_values(self) -> Any:
        return {} if self.cleaned_data["values"] is None else self.cleaned_data["values"]


class ParameterSetInline(GatedInline):
    model = ParameterSet
    form = ParameterSetForm
    formfield_overrides = {models.JSONField: {"widget": forms.Textarea({"rows": 2, "class": "code"})}}


@admin.register(Job)
class JobAdmin(DefinedAdmin):
    list_display = ["name", "project", "source", "target", "table"]
    list_select_related = ["project", "source", "target"]
    search_fields = ["name", "table"]
    fields = ["project", "name", "source", "query", "target", "table", "adopt_table", "history", "based_on"]
    autocomplete_fields = ["project", "source", "target"]
    list_filter = [PROJECT_FILTER, "source__type", "target__type"]
    save_on_top = True
    inlines = [MappingInline, ParameterSetInline]
    formfield_overrides = {
        models.TextField: {"widget": forms.Textarea({"rows": 14, "class": "code", "spellcheck": "false"})}
    }

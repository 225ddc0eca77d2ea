from typing import Any

from django import forms
from django.contrib import admin
from django.db import models
from django.forms.fields import InvalidJSONInput

from jobs.models import Job, MappingColumn, ParameterSet, Template
from projects.admin.base import PROJECT_FILTER, GatedInline, OwnValuesFilter
from projects.admin.defined import DefinedAdmin
from projects.reading import read_json


class MappingInline(GatedInline):
    model = MappingColumn
    verbose_name_plural = "Mapping (if empty, the first run makes one)"


class ValuesField(forms.JSONField):
    def to_python(self, value: Any) -> Any:
        try:
            return read_json((value or "").strip().encode() or b"{}")
        except ValueError as error:
            raise forms.ValidationError(str(error)) from None

    def bound_data(self, data: Any, initial: Any) -> Any:
        return InvalidJSONInput(data or "")  # shown again as it was typed


class ParameterSetInline(GatedInline):
    model = ParameterSet
    formfield_overrides = {
        models.JSONField: {"form_class": ValuesField, "widget": forms.Textarea({"rows": 2, "class": "code"})}
    }


@admin.register(Job)
class JobAdmin(DefinedAdmin):
    list_display = ["name", "project", "source", "target", "table"]
    list_select_related = ["project", "source", "target"]
    search_fields = ["name", "table"]
    fields = ["project", "name", "source", "query", "target", "table", "adopt_table", "history", "based_on"]
    autocomplete_fields = ["project", "source", "target"]
    list_filter = [PROJECT_FILTER, ("source__type", OwnValuesFilter), ("target__type", OwnValuesFilter)]
    save_on_top = True
    inlines = [MappingInline, ParameterSetInline]
    formfield_overrides = {
        models.TextField: {"widget": forms.Textarea({"rows": 14, "class": "code", "spellcheck": "false"})}
    }


@admin.register(Template)
class TemplateAdmin(DefinedAdmin):
    list_display = ["name", "project", "description"]
    fields = ["project", "name", "description", "query", "history", "based_on"]

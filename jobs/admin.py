from typing import Any

from django import forms
from django.contrib import admin
from django.contrib.admin.widgets import AdminTextInputWidget
from django.db import models
from django.forms.fields import InvalidJSONInput

from connections.connectors.base.errors import QueryError
from connections.connectors.registry import inspect_query
from jobs.forms import ACTIONS, KEY_HELP, KEYED_ACTIONS, names_in, names_written
from jobs.models import Job, MappingColumn, ParameterSet, Template
from jobs.typed import text_of
from projects.admin.base import PROJECT_FILTER, GatedInline, OwnValuesFilter
from projects.admin.defined import DefinedAdmin
from projects.forms import DefinedForm
from projects.reading import read_json


class MappingForm(forms.ModelForm):
    comment = forms.CharField(
        required=False,
        strip=False,
        widget=AdminTextInputWidget,
        help_text="Becomes the column's comment in the database.",
    )


class MappingInline(GatedInline):
    model = MappingColumn
    form = MappingForm
    verbose_name_plural = "Mapping (if empty, the first run makes one)"


class ValuesField(forms.JSONField):
    def to_python(self, value: Any) -> Any:
        try:
            return read_json((value or "").strip().encode() or b"{}")
        except ValueError as error:
            raise forms.ValidationError(str(error)) from None

    def bound_data(self, data: Any, initial: Any) -> Any:
        return InvalidJSONInput(data or "")  # shown again as it was typed


class ParameterSetForm(forms.ModelForm):
    action = forms.ChoiceField(
        choices=[(action.value, f"{action}: {words}") for action, words in ACTIONS.items()], initial="TRUNCATE"
    )


class ParameterSetInline(GatedInline):
    model = ParameterSet
    form = ParameterSetForm
    formfield_overrides = {
        models.JSONField: {"form_class": ValuesField, "widget": forms.Textarea({"rows": 2, "class": "code"})}
    }


class NamesField(forms.Field):
    widget = AdminTextInputWidget

    def prepare_value(self, value: Any) -> Any:
        return names_written(value) if isinstance(value, list) else value

    def to_python(self, value: Any) -> list[str]:
        return names_in(value or "")


class JobForm(DefinedForm):
    key = NamesField(
        required=False,
        help_text=" ".join([KEY_HELP["key"], *(f"{action} {words}" for action, words in KEYED_ACTIONS.items())]),
    )

    class Meta:
        help_texts = {"keep_latest_by": KEY_HELP["keep_latest_by"]}

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.initial["view"] = self.instance.typed_view

    def clean_view(self) -> str:
        typed, source = self.cleaned_data["view"], self.cleaned_data.get("source")
        if not typed or not source:
            return ""
        try:
            with text_of(typed, True, source.definition()) as text:
                inspect_query(text, source.definition())
        except QueryError as error:
            raise forms.ValidationError(str(error)) from None
        return text


@admin.register(Job)
class JobAdmin(DefinedAdmin):
    form = JobForm
    list_display = ["name", "project", "source", "target", "table"]
    list_select_related = ["project", "source", "target"]
    search_fields = ["name", "table"]
    fields = [
        "project",
        "name",
        "source",
        "query",
        "view",
        "target",
        "table",
        "adopt_table",
        "key",
        "keep_latest_by",
        "history",
        "based_on",
    ]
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

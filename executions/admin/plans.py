import shlex
from typing import Any

from django import forms
from django.contrib import admin
from django.db import models
from django.db.models import QuerySet
from django.http import HttpRequest

from executions.admin.display import as_lines, queued_message
from executions.dispatch import execution_start
from executions.models import Plan, PlanStep
from executions.reports import in_zone
from executions.services import plan_change
from projects.admin.base import PROJECT_FILTER, GatedInline, actor_of
from projects.admin.defined import DefinedAdmin


class PlanStepInline(GatedInline):
    model = PlanStep
    autocomplete_fields = ["job"]


@admin.register(Plan)
class PlanAdmin(DefinedAdmin):
    list_display = ["name", "project", "steps", "enabled", "scheduled", "notify"]
    list_filter = [PROJECT_FILTER, "enabled", ("schedule", admin.EmptyFieldListFilter)]
    list_select_related = ["project", "schedule"]
    autocomplete_fields = ["project", "webhook"]
    fieldsets = [
        (
            None,
            {
                "fields": [
                    "project",
                    "name",
                    "enabled",
                    "stop_on_failure",
                    ("retries", "retry_delay_seconds"),
                    "run_with",
                    "history",
                    "based_on",
                ]
            },
        ),
        (
            "Schedule",
            {"fields": ["schedule_cron", "schedule_start_at", "schedule_at", "schedule_time_zone", "next_runs"]},
        ),
        ("Notifications", {"fields": ["notify", "webhook", "notify_on_recovery", "alert_after_minutes"]}),
    ]
    formfield_overrides = {models.TextField: {"widget": forms.Textarea({"rows": 2, "class": "vLargeTextField"})}}
    readonly_fields = ["run_with", "next_runs"]
    inlines = [PlanStepInline]
    actions = ["run", "enable", "disable", "unschedule", "duplicate", "export"]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Plan]:
        return super().get_queryset(request).prefetch_related("steps__job")

    @admin.action(description="Run plan")
    def run(self, request: HttpRequest, rows: QuerySet[Plan]) -> None:
        self.for_each(request, rows, lambda plan: queued_message(execution_start(plan=plan, actor=actor_of(request))))

    @admin.action(description="Enable")
    def enable(self, request: HttpRequest, rows: QuerySet[Plan]) -> None:
        self._change(request, rows, {"enabled": True}, "is enabled")

    @admin.action(description="Disable")
    def disable(self, request: HttpRequest, rows: QuerySet[Plan]) -> None:
        self._change(request, rows, {"enabled": False}, "is disabled")

    @admin.action(description="Remove the schedule")
    def unschedule(self, request: HttpRequest, rows: QuerySet[Plan]) -> None:
        self._change(request, rows, {"schedule": None}, "has no schedule now")

    def _change(self, request: HttpRequest, rows: QuerySet[Plan], changes: dict[str, Any], outcome: str) -> None:
        actor = actor_of(request)
        self.for_each(
            request, rows, lambda plan: f'"{plan_change(plan=plan, changes=changes, actor=actor)}" {outcome}.'
        )

    @admin.display(description="Schedule", ordering="schedule__next_fire_at")
    def scheduled(self, plan: Plan) -> str:
        return str(plan.schedule.description) if hasattr(plan, "schedule") else "-"

    def next_runs(self, plan: Plan) -> str:
        # As stored: the form's own instance may hold an expression that was just refused.
        stored = Plan.objects.filter(pk=plan.pk, schedule__isnull=False).first()
        if stored is None:
            return "-"
        times = [in_zone(firing, stored.project) for firing in stored.next_firings()] or ["It will not fire."]
        return as_lines([self.scheduled(stored), *times])

    def run_with(self, plan: Plan) -> str:
        return shlex.join(["etlportal", "run", plan.project.slug, plan.name]) if plan.pk else "-"

    def steps(self, plan: Plan) -> str:
        return " → ".join(map(str, plan.steps.all()))

import json
from datetime import datetime
from typing import Any

from django_filters import BooleanFilter, CharFilter, FilterSet
from drf_spectacular.utils import OpenApiParameter, extend_schema
from pydantic import Field
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from executions.api.history import EXECUTION, DetailPages
from executions.definitions import PlanDefinition
from executions.dispatch import execution_start
from executions.memory import Remembered, remembered_reset, remembered_show
from executions.models import Plan
from executions.reports import execution_report
from projects.api.base import Definitions, describes
from projects.api.schema import shape
from projects.definition import Definition, Name
from projects.models import Role


class RunRequest(Definition):
    parameters: dict[str, bool | int | float | str] = Field({}, description="Each overrides that name in every step.")
    dry_run: bool = False


class ResetRequest(Definition):
    step: Name | None = Field(None, description="Left out: all steps.")


class PlanFilter(FilterSet):  # type: ignore[misc]
    name = CharFilter()
    job = CharFilter("steps__job__name", distinct=True)
    enabled = BooleanFilter()
    scheduled = BooleanFilter("schedule", "isnull", exclude=True)


@describes(
    "Plan", PlanDefinition, schedule_description=str | None, next_firings=list[datetime], scheduled_by=str | None
)
class Plans(Definitions):
    queryset = Plan.objects.select_related("project", "schedule", "webhook").prefetch_related(
        "steps__job", "steps__connection"
    )
    filterset_class = PlanFilter
    read_only = (*Definitions.read_only, "schedule_description", "next_firings", "scheduled_by")

    def represent(self, row: Any) -> dict[str, Any]:
        schedule = getattr(row, "schedule", None)
        return {
            **super().represent(row),
            "schedule_description": schedule and schedule.description,
            "next_firings": row.next_firings(),
            "scheduled_by": schedule and schedule.scheduled_by,
        }

    def parse(self, data: dict[str, Any]) -> PlanDefinition:
        return PlanDefinition.parse(data)

    @extend_schema(
        request=shape("RunRequest", RunRequest, request=True),
        parameters=[OpenApiParameter("Idempotency-Key", str, "header", description="A repeat starts nothing new.")],
        responses={202: EXECUTION},
    )
    @action(["post"], detail=True)
    def run(self, request: Request, slug: str, pk: str) -> Response:
        plan, body = self.get_object(), RunRequest.parse(dict(request.data))
        overrides = {name: v if isinstance(v, str) else json.dumps(v) for name, v in body.parameters.items()}
        key = request.headers.get("Idempotency-Key", "")
        execution = execution_start(plan=plan, actor=self.actor, overrides=overrides, dry_run=body.dry_run, key=key)
        return Response(execution_report(execution), 202)

    @extend_schema(responses=shape("RememberedValue", Remembered)(many=True), filters=False)
    @action(["get"], detail=True, reading=Role.ANALYST, pagination_class=DetailPages)
    def remembered(self, request: Request, slug: str, pk: str) -> Response:
        """What its procedure steps remember. It can hold patient data, so the look is audited."""
        values: Any = [vars(each) for each in remembered_show(plan=self.get_object(), actor=self.actor)]
        return self.get_paginated_response(self.paginate_queryset(values))

    @extend_schema(request=shape("ResetRequest", ResetRequest, request=True), responses={204: None})
    @action(["post"], detail=True, url_path="remembered/reset")
    def reset_remembered(self, request: Request, slug: str, pk: str) -> Response:
        """The next run starts again from the values in the plan."""
        plan, body = self.get_object(), ResetRequest.parse(dict(request.data))
        remembered_reset(plan=plan, actor=self.actor, step=body.step)
        return Response(status=204)

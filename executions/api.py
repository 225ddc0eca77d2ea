import json
from datetime import UTC, datetime
from typing import Any

from django.core.validators import MaxValueValidator, MinValueValidator
from django_filters import BooleanFilter, CharFilter, ChoiceFilter, FilterSet, IsoDateTimeFilter
from drf_spectacular.utils import OpenApiParameter, extend_schema
from pydantic import Field
from rest_framework.decorators import action
from rest_framework.pagination import LimitOffsetPagination
from rest_framework.request import Request
from rest_framework.response import Response
from typing_extensions import TypedDict

from executions.definitions import PlanDefinition
from executions.details import Details, details_show
from executions.dispatch import execution_rerun, execution_start, execution_stop
from executions.models import Execution, LogLine, Plan, Status
from executions.reports import ExecutionReport, execution_report
from projects.api.base import Definitions, Listed, describes, lists
from projects.api.schema import shape
from projects.definition import Definition
from projects.models import Role

EXECUTION = shape("Execution", ExecutionReport)


class RunRequest(Definition):
    parameters: dict[str, bool | int | float | str] = Field({}, description="Each overrides that name in every step.")
    dry_run: bool = False


class PlanFilter(FilterSet):  # type: ignore[misc]
    name = CharFilter()
    job = CharFilter("steps__job__name", distinct=True)
    enabled = BooleanFilter()
    scheduled = BooleanFilter("schedule", "isnull", exclude=True)


@describes(
    "Plan", PlanDefinition, schedule_description=str | None, next_firings=list[datetime], scheduled_by=str | None
)
class Plans(Definitions):
    queryset = Plan.objects.select_related("project", "schedule", "webhook").prefetch_related("steps__job")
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


# Beyond these, a time cannot be moved to another zone.
_USABLE_TIMES = [MinValueValidator(datetime(2, 1, 1, tzinfo=UTC)), MaxValueValidator(datetime(9999, 1, 1, tzinfo=UTC))]


class ExecutionFilter(FilterSet):  # type: ignore[misc]
    plan = CharFilter("plan_name")
    status = ChoiceFilter(choices=Status.choices)
    triggered_by = CharFilter()
    started_after = IsoDateTimeFilter("started_at", "gte", validators=_USABLE_TIMES)
    started_before = IsoDateTimeFilter("started_at", "lt", validators=_USABLE_TIMES)


class ReasonBody(TypedDict):
    column: str | None
    cause: str


class RejectBody(TypedDict):
    step: str
    row: int
    record: str | None
    reasons: list[ReasonBody]
    values: dict[str, str | None]
    detail: str


class MessageBody(TypedDict):
    step: str
    server_text: str


class LogBody(TypedDict):
    step: str
    at: datetime
    message: str


class DetailPages(LimitOffsetPagination):
    default_limit = 100
    max_limit = 10_000


_SHOWS_DATA: dict[str, Any] = {"detail": True, "reading": Role.ANALYST, "pagination_class": DetailPages}


@lists(EXECUTION)
class Executions(Listed):
    queryset = Execution.objects.defer("definition", "overrides").prefetch_related("steps")
    filterset_class = ExecutionFilter
    search_fields = ["plan_name"]

    def represent(self, row: Execution) -> dict[str, Any]:
        return execution_report(row)

    @extend_schema(request=None, responses={202: EXECUTION})
    @action(["post"], detail=True)
    def stop(self, request: Request, slug: str, pk: str) -> Response:
        execution_stop(execution=self.get_object(), actor=self.actor)
        return Response(execution_report(self.get_object()), 202)

    @extend_schema(request=None, responses={202: EXECUTION})
    @action(["post"], detail=True)
    def rerun(self, request: Request, slug: str, pk: str) -> Response:
        """A new execution, from this one's failed step, with today's definitions."""
        return Response(execution_report(execution_rerun(execution=self.get_object(), actor=self.actor)), 202)

    @extend_schema(responses=shape("LogLine", LogBody)(many=True), filters=False)
    @action(["get"], detail=True, pagination_class=DetailPages)
    def log(self, request: Request, slug: str, pk: str) -> Response:
        lines = LogLine.objects.filter(step__execution=self.get_object()).values_list("step__name", "at", "message")
        return self._page([dict(zip(LogBody.__annotations__, line, strict=True)) for line in lines])

    @extend_schema(responses=shape("Reject", RejectBody)(many=True), filters=False)
    @action(["get"], **_SHOWS_DATA)
    def rejects(self, request: Request, slug: str, pk: str) -> Response:
        """They can hold patient data, so the look is audited."""
        return self._page([{"step": name, **reject} for name, each in self._details() for reject in each.rejects])

    @extend_schema(responses=shape("ServerMessage", MessageBody)(many=True), filters=False)
    @action(["get"], **_SHOWS_DATA)
    def messages(self, request: Request, slug: str, pk: str) -> Response:
        """What servers said when a step failed. It can hold patient data, so the look is audited."""
        return self._page(
            [{"step": name, "server_text": d.server_text} for name, d in self._details() if d.server_text]
        )

    def _details(self) -> "list[tuple[str, Details]]":
        shown = ((step.name, details_show(run=step, actor=self.actor)) for step in self.get_object().steps.all())
        return [(name, details) for name, details in shown if details]

    def _page(self, rows: Any) -> Response:
        return self.get_paginated_response(self.paginate_queryset(rows))

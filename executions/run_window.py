"""The form that asks for what a run needs. The portal and the admin both show it."""

from typing import Any

from django.conf import settings
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse
from django.middleware.csrf import CsrfViewMiddleware

from executions.dispatch import execution_start
from executions.models import Execution, Plan
from executions.multipart import MULTIPART, files_receive
from executions.upload_needs import upload_needs
from executions.uploads import intake_for
from jobs.intake import upload_limits
from projects.editing import Conflict
from projects.problems import InvalidDefinition, Location, Problem


class RunWindow:
    """Its view is `csrf_exempt`, as the middleware would read the files before anybody has been let in."""

    def __init__(self, plan: Plan, request: HttpRequest) -> None:
        self._plan = plan
        self._request = request
        self._needs = list(upload_needs(plan.frozen()).values())
        self._problems = [problem for need in self._needs for problem in need.problems()]
        self._was_refused = False

    def submit(self, actor: str) -> Execution | None:
        """None if it was refused, and `context` then says why."""
        request = self._request
        try:
            with intake_for(self._plan) as intake:
                if request.content_type == MULTIPART:
                    request.POST = files_receive(request, intake)  # type: ignore[assignment]
                _check_csrf(request)
                dry_run = bool(request.POST.get("dry_run"))
                return execution_start(plan=self._plan, actor=actor, dry_run=dry_run, uploads=intake.received)
        except InvalidDefinition as error:
            self._problems = error.problems
        except Conflict as error:
            self._problems = [Problem((), str(error))]
        self._was_refused = True
        return None

    def context(self) -> dict[str, Any]:
        by_need: dict[Location, list[str]] = {("uploads", need.file_id): [] for need in self._needs}
        others: list[str] = []
        for problem in self._problems:
            by_need.get(problem.location, others).append(problem.message)
        return {
            "needs": list(zip(self._needs, by_need.values(), strict=True)),
            "refusals": others,
            "was_refused": self._was_refused,
            "is_dry_run": "dry_run" in self._request.GET or not self._plan.enabled,
            "limits": upload_limits(),
            "kept_days": settings.KEEP_FILES_DAYS,
        }


def _check_csrf(request: HttpRequest) -> None:
    def view(_: HttpRequest) -> HttpResponse:
        return HttpResponse()

    if CsrfViewMiddleware(view).process_view(request, view, (), {}):
        raise PermissionDenied("The form has expired. Reload it, and try again.")

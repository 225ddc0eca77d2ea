from django.db import DatabaseError
from django.http import HttpRequest, JsonResponse

from projects.models import Project


def healthz(request: HttpRequest) -> JsonResponse:
    try:
        Project.objects.exists()
    except DatabaseError:
        return JsonResponse({"status": "the portal's database cannot be reached"}, status=503)
    return JsonResponse({"status": "ok"})

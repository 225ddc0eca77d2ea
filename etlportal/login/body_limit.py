"""Refuses a large request by its headers, before anything reads its body."""

from collections.abc import Callable

from django.conf import settings
from django.http import HttpRequest, HttpResponse, JsonResponse

Handler = Callable[[HttpRequest], HttpResponse]


def limit_body(get_response: Handler) -> Handler:
    def middleware(request: HttpRequest) -> HttpResponse:
        limit = settings.DATA_UPLOAD_MAX_MEMORY_SIZE
        length = str(request.META.get("CONTENT_LENGTH") or 0)
        if "Transfer-Encoding" in request.headers or not length.isdecimal():
            message = f"A request's body must state its size in Content-Length, and be at most {limit >> 20} MB."
        elif float(length) > limit:
            message = f"The request's body is larger than the limit of {limit >> 20} MB."
        else:
            return get_response(request)
        if request.path_info.startswith("/api/"):
            return JsonResponse({"detail": message}, status=413)
        return HttpResponse(message, status=413, content_type="text/plain; charset=utf-8")

    return middleware

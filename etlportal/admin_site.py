from typing import Any

from django.contrib.admin import AdminSite
from django.http import HttpRequest

_IN_WORKING_ORDER = ["projects", "connections", "jobs", "executions"]


class PortalAdminSite(AdminSite):
    site_header = "etlportal"
    site_title = "etlportal"
    index_title = "Administration"
    site_url = None

    def has_permission(self, request: HttpRequest) -> bool:
        # These screens show every project.
        return super().has_permission(request) and getattr(request.user, "is_superuser", False)

    def get_app_list(self, request: HttpRequest, app_label: str | None = None) -> list[Any]:
        rank = {label: position for position, label in enumerate(_IN_WORKING_ORDER)}
        return sorted(super().get_app_list(request, app_label), key=lambda app: rank.get(app["app_label"], len(rank)))

from django.contrib import admin
from django.urls import include, path
from django.views.generic import RedirectView

from etlportal.health import healthz

admin.autodiscover()

urlpatterns = [
    path("", RedirectView.as_view(pattern_name="admin:index")),
    path("admin/", admin.site.urls),
    path("api/v1/", include("etlportal.api.urls")),
    path("healthz", healthz),
]

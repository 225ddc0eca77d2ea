from django.contrib import admin

from projects.admin_base import CheckedAdmin, ProjectRecordAdmin
from projects.models import AuditEntry, Project


@admin.register(Project)
class ProjectAdmin(CheckedAdmin):
    list_display = ["name", "slug", "time_zone"]
    search_fields = ["name", "slug"]
    fields = ["name", "slug", "time_zone"]
    prepopulated_fields = {"slug": ["name"]}
    save_on_top = False

    def check_saved(self, obj: Project) -> None:
        obj.definition()


@admin.register(AuditEntry)
class AuditEntryAdmin(ProjectRecordAdmin):
    list_display = ["at", "project", "actor", "action", "subject"]
    list_filter = ["project"]
    search_fields = ["actor", "subject"]

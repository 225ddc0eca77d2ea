from django.contrib.admin import apps as admin_apps


class AdminConfig(admin_apps.SimpleAdminConfig):
    """The URLs load the admin's screens, so that commands start without them."""

    default = False
    default_site = "etlportal.admin_site.PortalAdminSite"

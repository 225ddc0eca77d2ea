from projects.admin import history, members, tenants

__all__ = ["history", "members", "tenants"]

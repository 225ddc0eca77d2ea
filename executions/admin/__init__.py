from executions.admin import history, plans, schedules

__all__ = ["history", "plans", "schedules"]

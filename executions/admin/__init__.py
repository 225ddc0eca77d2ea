from executions.admin import history, plans, schedules, statistics

__all__ = ["history", "plans", "schedules", "statistics"]

from executions.models.history import LOADED, UNFINISHED, Event, Execution, LogLine, Status, StepRun
from executions.models.plans import Plan, PlanStep
from executions.models.results import DayTotal, OutputTable
from executions.models.schedules import Schedule
from executions.models.services import Service

__all__ = [
    "LOADED",
    "UNFINISHED",
    "DayTotal",
    "Event",
    "Execution",
    "LogLine",
    "OutputTable",
    "Plan",
    "PlanStep",
    "Schedule",
    "Service",
    "Status",
    "StepRun",
]

from executions.models.files import OutputFile, Upload
from executions.models.history import LOADED, UNFINISHED, Event, Execution, Exposure, LogLine, Status, StepKind, StepRun
from executions.models.loaded_files import LoadedFile
from executions.models.outputs import RememberedValue, StepOutput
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
    "Exposure",
    "LoadedFile",
    "LogLine",
    "OutputFile",
    "OutputTable",
    "Plan",
    "PlanStep",
    "RememberedValue",
    "Schedule",
    "Service",
    "Status",
    "StepKind",
    "StepOutput",
    "StepRun",
    "Upload",
]

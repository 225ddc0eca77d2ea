from executions.models.history import Event, Execution, Status, StepRun
from executions.models.plans import Plan, PlanStep

__all__ = ["Event", "Execution", "Plan", "PlanStep", "Status", "StepRun"]
